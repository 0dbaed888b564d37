// The maximum over bins whose edges are known only at run time, and its gradient.

struct Winner {
  Real value;
  long long place;  // the cell's number among (image, row, column), or -1 for a bin with no cell
};

// `cell` is (box, channel, bin row, bin column).
template <class Job>
DEVICE Winner search_bin(const Job& job, Cell<4> cell) {
  auto bound = [&](const auto& source) { return evaluate(source, cell)[0]; };
  // Comparisons with NaN fail, so that it makes a bin empty whichever edge it is.
  auto near_edge = [](Real edge, Index size) {
    return edge <= 0 ? 0 : edge < size ? Index(edge) : size;
  };
  auto far_edge = [](Real edge, Index size) {
    return edge >= size ? size : edge > 0 ? Index(edge) : 0;
  };

  Winner best{0, -1};
  if (!(bound(job.image) >= 0 && bound(job.image) < Index(job.image_count))) return best;
  const Index image = Index(bound(job.image)), height = job.height, width = job.width;
  const Index bottom = far_edge(bound(job.bottom), height);
  const Index right = far_edge(bound(job.right), width);
  for (Index row = near_edge(bound(job.top), height); row < bottom; ++row) {
    for (Index column = near_edge(bound(job.left), width); column < right; ++column) {
      const Real value = evaluate(job.images, Cell<4>{image, cell[1], row, column})[0];
      if (best.place < 0 || beats(value, best.value)) {
        best = {value, ((long long)image * height + row) * width + column};
      }
    }
  }
  return best;
}

struct PoolBin {
  template <class Job>
  DEVICE static Vector<1> value(const Job& job, Cell<4> cell) {
    return {search_bin(job, cell).value};
  }
};

// Calls visit(item, channel) for this thread's share of both.
template <class Job, class Visit>
DEVICE void for_each_channel(const Job& job, Index items, Visit visit) {
  for (Index number = blockIdx.x * Job::threads + threadIdx.x; number < items * job.channels;
       number += gridDim.x * Job::threads) {
    Index item = number;
    const Index channel = job.channels.take(item);
    visit(item, channel);
  }
}

template <class Job>
DEVICE Cell<4> cell_of_bin(const Job& job, Index bin, Index channel) {
  const Index column = job.bin_columns.take(bin), row = job.bin_rows.take(bin);
  return {bin, channel, row, column};
}

template <class Job>
DEVICE long long& winner_of(const Job& job, Index bin, Index channel) {
  return ((long long*)job.winners)[bin * job.channels + channel];
}

template <class Job>
struct FindWinners {
  struct Shared {};

  DEVICE static void run(const Job& job, Shared&) {
    for_each_channel(job, job.bins, [&](Index bin, Index channel) {
      winner_of(job, bin, channel) = search_bin(job, cell_of_bin(job, bin, channel)).place;
    });
  }
};

// A thread owns one row of one channel of the gradient, which so gets its terms in a fixed order.
template <class Job>
struct RewardWinners {
  struct Shared {};

  DEVICE static void run(const Job& job, Shared&) {
    const Index bins = job.bins;
    typename Job::Epilogue::Tallies none;
    for_each_channel(job, job.lines, [&](Index line, Index channel) {
      Index image = line;
      const Index row = job.height.take(image);
      for (Index bin = 0; bin < bins; ++bin) {
        const long long column = winner_of(job, bin, channel) - (long long)line * job.width;
        if (column < 0 || column >= Index(job.width)) continue;
        const Cell<4> cell{image, channel, row, Index(column)};
        const auto term = evaluate(job.pooled, cell_of_bin(job, bin, channel));
        job.epilogue.write(cell, job.epilogue.read(cell), term, none);
      }
    });
  }
};
