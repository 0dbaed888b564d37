// Max pooling over regions of interest, whose bins' bounds are known only at run time.
//
//   RoiPool:          for (region, channel, bin):                  // a thread each
//                       pooled = the maximum of images[image, channel, top:bottom, left:right]
//   RoiArgmax:        the same loop, which stores where each maximum lies
//   RoiPoolGradient:  for (image, row, channel):                   // a thread each
//                       for bin in all bins whose argmax lies in this row:
//                         gradient[argmax] += pooled[bin, channel]

struct BinMaximum {
  Real value;
  long long pixel;  // the linear index of (image, row, column), or -1 for an empty bin
};

// `coords` is (region, channel, bin row, bin column).
template <class Params>
DEVICE BinMaximum search_bin(const Params& params, Coords<4> coords) {
  auto bound = [&](const auto& prologue) { return evaluate(prologue, coords)[0]; };
  // Comparisons with NaN fail, so that it makes a bin empty whichever edge it is.
  auto near_edge = [](Real edge, Index size) {
    return edge <= 0 ? 0 : edge < size ? Index(edge) : size;
  };
  auto far_edge = [](Real edge, Index size) {
    return edge >= size ? size : edge > 0 ? Index(edge) : 0;
  };

  BinMaximum best{0, -1};
  if (!(bound(params.image) >= 0 && bound(params.image) < Index(params.image_count))) return best;
  const Index image = Index(bound(params.image)), height = params.height, width = params.width;
  const Index bottom = far_edge(bound(params.bottom), height);
  const Index right = far_edge(bound(params.right), width);
  for (Index row = near_edge(bound(params.top), height); row < bottom; ++row) {
    for (Index column = near_edge(bound(params.left), width); column < right; ++column) {
      const Real value = evaluate(params.images, Coords<4>{image, coords[1], row, column})[0];
      if (best.pixel < 0 || is_new_maximum(value, best.value)) {
        best = {value, ((long long)image * height + row) * width + column};
      }
    }
  }
  return best;
}

// An Op for the kernel of direct.cuh.
struct RoiPool {
  template <class Params>
  DEVICE static Vector<1> value(const Params& params, Coords<4> coords) {
    return {search_bin(params, coords).value};
  }
};

template <class Params>
DEVICE Coords<4> coords_of_bin(const Params& params, Index bin, Index channel) {
  const Index column = params.bin_columns.divmod(bin), row = params.bin_rows.divmod(bin);
  return {bin, channel, row, column};
}

template <class Params>
struct RoiArgmax {
  struct Shared {};

  DEVICE static void run(const Params& params, Shared&) {
    grid_stride_loop<Params>(params.bins * params.channels, [&](Index bin) {
      const Index channel = params.channels.divmod(bin);
      const auto coords = coords_of_bin(params, bin, channel);
      params.argmax[bin * params.channels + channel] = search_bin(params, coords).pixel;
    });
  }
};

// One thread adds all the terms of a row, in the order of the bins, so it needs no atomics.
template <class Params>
struct RoiPoolGradient {
  struct Shared {};

  DEVICE static void run(const Params& params, Shared&) {
    const Index bins = params.bins;
    typename Params::Epilogue::Accumulators none;
    grid_stride_loop<Params>(params.image_rows * params.channels, [&](Index image) {
      const Index channel = params.channels.divmod(image);
      const long long first_pixel = (long long)image * params.width;
      const Index row = params.height.divmod(image);
      for (Index bin = 0; bin < bins; ++bin) {
        const long long column = params.argmax[bin * params.channels + channel] - first_pixel;
        if (column < 0 || column >= Index(params.width)) continue;
        const Coords<4> coords{image, channel, row, Index(column)};
        const auto term = evaluate(params.pooled, coords_of_bin(params, bin, channel));
        params.epilogue.write(coords, params.epilogue.read(coords), term, none);
      }
    });
  }
};
