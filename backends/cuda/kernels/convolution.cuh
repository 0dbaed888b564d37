// Convolution and its two gradients as implicit GEMMs, on the main loop of gemm.cuh.
//
//   Convolve:        for group, pixel (M), filter (N), (tap, channel) (K):
//                      output[pixel, filter] += data[pixel + tap, channel] * weight[K, N]
//   WeightGradient:  for group, (tap, channel) (M), filter (N), pixel (K):
//                      output[M, N] += data[pixel + tap, channel] * gradient[pixel, filter]
//
// A block takes one tile of M x N and one split of K. The split is the last coordinate that it
// gives its epilogue, which stores partial sums if there are several.

// Pixels are numbered in row-major order, through all the images. The channel is left at 0.
template <class Params>
DEVICE ImageCoords<Params> unravel_pixel(const Params& params, Index pixel) {
  ImageCoords<Params> coords{};
  UNROLLED for (int axis = Params::spatial_rank - 1; axis >= 0; --axis) {
    coords[2 + axis] = params.axes[axis].positions.divmod(pixel);
  }
  coords[0] = pixel;
  return coords;
}

// An entry of the data's matrix. In place of the padding, or of an entry that the matrix lacks, it
// reads the first pixel.
template <class Params, int Rank>
DEVICE Predicated<Rank> data_entry(const Params& params, Coords<Rank> input, bool is_in_matrix) {
  bool is_inside = is_in_matrix;
  UNROLLED for (int axis = 0; axis < Params::spatial_rank; ++axis) {
    is_inside = is_inside && is_within(input[2 + axis], params.axes[axis].input_size);
  }
  UNROLLED for (int axis = 0; axis < Rank; ++axis) {
    if (axis != 1) input[axis] = is_inside ? input[axis] : 0;
  }
  return {input, is_inside};
}

// The weight has the axes (group, output channel, input channel, tap along each side).
//
// Transposed, this is the gradient with respect to the data. Output pixels whose coordinates are
// equal modulo the stride form a phase. They use the same taps, so a block takes pixels of one
// phase, and multiplies no zeros. A forward convolution has a single phase.
//
// A block has one set of accumulators for each channel. So if the epilogue reduces each image
// apart, each image starts a new tile. No sum over K depends on which row of which tile it is in.
template <class Params, template <int, int> class Mma>
struct Convolve : BlockGemm<Params, Mma> {
  using Gemm = BlockGemm<Params, Mma>;
  using typename Gemm::Shared;
  static constexpr int sides = Params::spatial_rank;

  DEVICE static void run(const Params& params, Shared& shared) {
    Index number = blockIdx.x;
    const Index first_n = params.tiles_n.divmod(number) * Params::tile_n;
    const Index group = params.groups.divmod(number), split = params.split_count.divmod(number);
    Index kept_image = 0;
    if constexpr (Params::reduces_each_image) {
      kept_image = number;
      number = params.tiles_per_image.divmod(kept_image);
    }
    const Index pixel_tile = number;
    Index phase[sides];
    UNROLLED for (int axis = sides - 1; axis >= 0; --axis) {
      phase[axis] = params.axes[axis].phases.divmod(number);
    }
    Index first_pixel = number * Params::tile_m, end_pixel = params.pixels;
    if constexpr (Params::reduces_each_image) {
      const Index start = kept_image * params.pixels_per_image;
      if (start >= end_pixel) return;  // the grid is that of the largest batch
      first_pixel += start;
      end_pixel = start + params.pixels_per_image;
    }

    TapRange ranges[sides];
    Divisor counts[sides];
    Index taps = 1;
    UNROLLED for (int axis = 0; axis < sides; ++axis) {
      const auto& along = params.axes[axis];
      ranges[axis] = tap_range(along, phase[axis]);
      const bool has_fewer = Params::Axes::transposed && ranges[axis].count != along.most_taps;
      counts[axis] = has_fewer ? along.fewer_taps : along.most_taps;
      taps *= ranges[axis].count;
    }
    const Index k_size = taps * params.input_channels;

    // The positions count the pixels of this phase only, and the taps count within `ranges`.
    auto unravel_m = [&](int m) { return unravel_pixel(params, first_pixel + m); };
    auto unravel_k = [&](Index k) {
      ImageCoords<Params> tap{0, params.input_channels.divmod(k)};
      UNROLLED for (int axis = sides - 1; axis > 0; --axis) tap[2 + axis] = counts[axis].divmod(k);
      tap[2] = k;
      return tap;
    };
    auto locate_data = [&](int m, Index k) {
      auto input = unravel_m(m), tap = unravel_k(k);
      input[1] = group * params.input_channels + tap[1];
      UNROLLED for (int axis = 0; axis < sides; ++axis) {
        const Index step = Params::Axes::transposed ? 1 : Index(params.axes[axis].stride);
        input[2 + axis] = ranges[axis].input(tap[2 + axis]) + input[2 + axis] * step;
      }
      return data_entry(params, input, first_pixel + m < end_pixel && k < k_size);
    };
    auto locate_weight = [&](int n, Index k) -> Predicated<3 + sides> {
      const bool is_inside = first_n + n < params.channels && k < k_size;
      auto tap = unravel_k(k < k_size ? k : 0);
      Coords<3 + sides> coords{group, is_inside ? first_n + n : 0, tap[1]};
      UNROLLED for (int axis = 0; axis < sides; ++axis) {
        coords[3 + axis] = ranges[axis].tap(tap[2 + axis]);
      }
      return {coords, is_inside};
    };

    const Index column = first_n + Gemm::epilogue_column();
    const bool has_channel = column < params.channels;
    const Index channel = group * params.channels + (has_channel ? column : 0);
    auto locate_output = [&](int m) -> Predicated<3 + sides> {
      auto pixel = unravel_m(m);
      Coords<3 + sides> coords{pixel[0], channel};
      bool is_inside = has_channel && first_pixel + m < end_pixel;
      UNROLLED for (int axis = 0; axis < sides; ++axis) {
        coords[2 + axis] = pixel[2 + axis] * params.axes[axis].phases + phase[axis];
        is_inside = is_inside && coords[2 + axis] < params.axes[axis].output_size;
      }
      coords[2 + sides] = split;
      return {coords, is_inside};
    };

    // In a reduction over the batch, a block past the end of a smaller batch still stores its empty
    // accumulators, since the launch that merges the partial reductions reads them all.
    typename Params::Epilogue::Accumulators accumulators;
    if (first_pixel < end_pixel) {
      Gemm::main_loop(params, locate_data, locate_weight, k_size, split, shared);
      Gemm::run_epilogue(params.epilogue, locate_output, shared, accumulators);
      params.epilogue.block_reduce(accumulators, Gemm::epilogue_group(), shared.reduce_storage);
    }
    if (has_channel && Gemm::epilogue_group().rank() == 0) {
      params.epilogue.finish(Coords<3 + sides>{kept_image, channel}, pixel_tile, accumulators);
    }
  }
};

template <class Params, template <int, int> class Mma>
struct WeightGradient : BlockGemm<Params, Mma> {
  using Gemm = BlockGemm<Params, Mma>;
  using typename Gemm::Shared;
  static constexpr int sides = Params::spatial_rank;

  DEVICE static void run(const Params& params, Shared& shared) {
    Index split = blockIdx.x;
    const Index first_m = params.tiles_m.divmod(split) * Params::tile_m;
    const Index first_n = params.tiles_n.divmod(split) * Params::tile_n;
    const Index group = params.groups.divmod(split), pixels = params.pixels;

    // Past the last row of the matrix, the tap along the first side is too large.
    auto unravel_m = [&](int m) {
      Index number = first_m + m;
      ImageCoords<Params> tap{0, params.channels.divmod(number)};
      UNROLLED for (int axis = sides - 1; axis > 0; --axis) {
        tap[2 + axis] = params.axes[axis].taps.divmod(number);
      }
      tap[2] = number;
      return tap;
    };
    auto locate_data = [&](int m, Index pixel) {
      auto tap = unravel_m(m), input = unravel_pixel(params, pixel);
      const bool has_tap = tap[2] < params.axes[0].taps;
      tap[2] = has_tap ? tap[2] : 0;
      input[1] = group * params.channels + tap[1];
      UNROLLED for (int axis = 0; axis < sides; ++axis) {
        input[2 + axis] = tap_range(params.axes[axis], input[2 + axis]).input(tap[2 + axis]);
      }
      return data_entry(params, input, pixel < pixels && has_tap);
    };
    auto locate_gradient = [&](int n, Index pixel) -> Predicated<2 + sides> {
      const bool has_filter = first_n + n < params.filters;
      auto coords = unravel_pixel(params, pixel < pixels ? pixel : 0);
      coords[1] = group * params.filters + (has_filter ? first_n + n : 0);
      return {coords, has_filter && pixel < pixels};
    };
    Gemm::main_loop(params, locate_data, locate_gradient, pixels, split, shared);

    // A weight's channels are neighbours in memory, so to coalesce the stores, threads run along M.
    const int m = threadIdx.x % Params::tile_m;
    auto tap = unravel_m(m);
    if (tap[2] >= params.axes[0].taps) return;
    Coords<3 + sides> coords;
    UNROLLED for (int axis = 1; axis < 2 + sides; ++axis) coords[axis] = tap[axis];
    coords[2 + sides] = split;
    const auto& epilogue = params.epilogue;
    typename Params::Epilogue::Accumulators none;
    for (int n = threadIdx.x / Params::tile_m; n < Params::tile_n && first_n + n < params.filters;
         n += Params::threads / Params::tile_m) {
      coords[0] = group * params.filters + first_n + n;
      epilogue.write(coords, epilogue.read(coords), {shared.result.elements[m][n]}, none);
    }
  }
};
