// The cores of sweeps that work channel by channel: pooling and depthwise convolution.

// Transposed, this is the gradient of a sum.
struct PoolSum {
  template <class Job>
  DEVICE static Vector<Job::lanes> value(const Job& job, Cell<4> cell) {
    Vector<Job::lanes> total{};
    for_each_tap(job, cell, [&](Index row, Index column, Index, Index) {
      const auto term = evaluate(job.source, Cell<4>{cell[0], cell[1], row, column});
      UNROLLED for (int lane = 0; lane < Job::lanes; ++lane) total[lane] += term[lane];
    });
    return total;
  }
};

template <bool GivesChoice>
struct PoolSearch {
  template <class Job>
  DEVICE static Vector<Job::lanes> value(const Job& job, Cell<4> cell) {
    Vector<Job::lanes> highest, choice{};
    UNROLLED for (int lane = 0; lane < Job::lanes; ++lane) highest[lane] = -infinity();
    for_each_tap(job, cell, [&](Index row, Index column, Index tap_row, Index tap_column) {
      const auto term = evaluate(job.source, Cell<4>{cell[0], cell[1], row, column});
      UNROLLED for (int lane = 0; lane < Job::lanes; ++lane) {
        if (!beats(term[lane], highest[lane])) continue;
        highest[lane] = term[lane];
        choice[lane] = tap_row * job.across.taps + tap_column;
      }
    });
    return GivesChoice ? choice : highest;
  }
};

using PoolMaximum = PoolSearch<false>;
using PoolArgmax = PoolSearch<true>;

struct UnpoolChosen {
  template <class Job>
  DEVICE static Vector<Job::lanes> value(const Job& job, Cell<4> cell) {
    Vector<Job::lanes> total{};
    for_each_tap(job, cell, [&](Index row, Index column, Index tap_row, Index tap_column) {
      const Cell<4> window{cell[0], cell[1], row, column};
      const auto term = evaluate(job.source, window), choice = evaluate(job.choice, window);
      const Real tap = tap_row * job.across.taps + tap_column;
      UNROLLED for (int lane = 0; lane < Job::lanes; ++lane) {
        if (choice[lane] == tap) total[lane] += term[lane];
      }
    });
    return total;
  }
};

// Each channel of the data has `multiplier` filters. With more than one, a vector has one lane.
struct Depthwise {
  template <class Job>
  DEVICE static Vector<Job::lanes> value(const Job& job, Cell<4> cell) {
    constexpr bool transposed = Job::Down::transposed;
    const Index first_filter = transposed ? cell[1] * job.multiplier : cell[1];
    const Index filters = transposed ? Index(job.multiplier) : 1;
    Vector<Job::lanes> total{};
    for (Index filter = first_filter; filter < first_filter + filters; ++filter) {
      const Index channel = transposed ? filter : job.multiplier.quotient(filter);
      for_each_tap(job, cell, [&](Index row, Index column, Index tap_row, Index tap_column) {
        const auto term = evaluate(job.source, Cell<4>{cell[0], channel, row, column});
        const auto weight = evaluate(job.weight, Cell<4>{0, filter, tap_row, tap_column});
        UNROLLED for (int lane = 0; lane < Job::lanes; ++lane) {
          total[lane] = fma(term[lane], weight[lane], total[lane]);
        }
      });
    }
    return total;
  }
};

// One term of a depthwise weight's gradient. A cell is a cell of the gradient, and then a tap.
struct DepthwiseTerm {
  template <class Job>
  DEVICE static Vector<Job::lanes> value(const Job& job, Cell<6> cell) {
    const Index row = walk(job.down, cell[2]).source(cell[4]);
    const Index column = walk(job.across, cell[3]).source(cell[5]);
    if (!is_within(row, job.down.source_size) || !is_within(column, job.across.source_size)) {
      return {};
    }
    auto term = evaluate(job.data, Cell<4>{cell[0], job.multiplier.quotient(cell[1]), row, column});
    const auto head = evaluate(job.gradient, Cell<4>{cell[0], cell[1], cell[2], cell[3]});
    UNROLLED for (int lane = 0; lane < Job::lanes; ++lane) term[lane] *= head[lane];
    return term;
  }
};
