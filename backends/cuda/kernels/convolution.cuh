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

template <class Params>
DEVICE bool is_in_padding(const Params& params, ImageCoords<Params> input) {
  bool is_inside = true;
  UNROLLED for (int axis = 0; axis < Params::spatial_rank; ++axis) {
    is_inside &= is_within(input[2 + axis], params.axes[axis].input_size);
  }
  return !is_inside;
}

// Where an operand's elements are evenly spaced along the whole of K, k needs no digits. It runs on
// along the innermost of K's axes, which is the operand's flat_axis.
template <class Operand, class AlongMn>
DEVICE auto flat_matrix(Index k_size, AlongMn along_mn) {
  return implicit_matrix(Counter<1>{k_size}, along_mn, [](Coords<1> digits) {
    Coords<Operand::rank> coords{};
    coords[Operand::flat_axis] = digits[0];
    return coords;
  });
}

// The weight has the axes (group, output channel, input channel, tap along each side).
//
// Transposed, this is the gradient with respect to the data. Output pixels whose coordinates are
// equal modulo the stride form a phase. They use the same taps, so a block takes pixels of one
// phase, and multiplies no zeros. A forward convolution has a single phase.
//
// A block has one set of accumulators for each channel. So if the epilogue reduces each image
// apart, each image starts a new tile. No sum over K depends on which row of which tile it is in.
template <class Params, template <class> class Microkernel>
struct Convolve : BlockGemm<Params, Microkernel> {
  using Gemm = BlockGemm<Params, Microkernel>;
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

    // The digits of k are the taps, which count within `ranges`, and then the channel.
    constexpr int tap_digits = Params::has_one_tap ? 0 : sides;
    Counter<tap_digits + 1> counter;
    counter.radices[tap_digits] = params.input_channels;
    TapRange ranges[sides];
    Index k_size = params.input_channels;
    UNROLLED for (int axis = 0; axis < sides; ++axis) {
      const auto& along = params.axes[axis];
      ranges[axis] = tap_range(along, phase[axis]);
      const bool has_fewer = Params::Axes::transposed && ranges[axis].count != along.most_taps;
      if (axis < tap_digits) counter.radices[axis] = has_fewer ? along.fewer_taps : along.most_taps;
      k_size *= ranges[axis].count;
    }
    counter.end = Params::has_one_tap ? k_size : ranges[0].count;

    // The positions count the pixels of this phase only.
    auto unravel_m = [&](int m) { return unravel_pixel(params, first_pixel + m); };
    auto data_row = [&](int m) -> Predicated<2 + sides> {
      auto input = unravel_m(m);
      UNROLLED for (int axis = 0; axis < sides; ++axis) {
        const Index step = Params::Axes::transposed ? 1 : Index(params.axes[axis].stride);
        input[2 + axis] = ranges[axis].first_input + input[2 + axis] * step;
      }
      const bool is_padding = Params::has_one_tap && is_in_padding(params, input);
      return {input, first_pixel + m < end_pixel && !is_padding};
    };
    auto data_step = [&](Coords<tap_digits + 1> digits) {
      ImageCoords<Params> input{0, group * params.input_channels + digits[tap_digits]};
      UNROLLED for (int axis = 0; axis < tap_digits; ++axis) {
        input[2 + axis] = digits[axis] * ranges[axis].input_step;
      }
      return input;
    };
    const auto data = implicit_matrix(counter, data_row, data_step, [&](ImageCoords<Params> input) {
      return !Params::has_one_tap && is_in_padding(params, input);
    });

    auto weight_column = [&](int n) -> Predicated<3 + sides> {
      Coords<3 + sides> coords{group, first_n + n};
      UNROLLED for (int axis = 0; axis < sides; ++axis) coords[3 + axis] = ranges[axis].first_tap;
      return {coords, first_n + n < params.channels};
    };
    auto weight_step = [&](Coords<tap_digits + 1> digits) {
      Coords<3 + sides> coords{0, 0, digits[tap_digits]};
      UNROLLED for (int axis = 0; axis < tap_digits; ++axis) {
        coords[3 + axis] = digits[axis] * ranges[axis].tap_step;
      }
      return coords;
    };
    const auto weight = [&] {
      using Weight = typename Params::Right;
      if constexpr (Weight::flat_axis >= 0) return flat_matrix<Weight>(k_size, weight_column);
      else return implicit_matrix(counter, weight_column, weight_step);
    }();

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
      typename Gemm::Mma mma;
      Gemm::main_loop(params, data, weight, k_size, split, mma, shared);
      Gemm::run_epilogue(params.epilogue, locate_output, mma, shared, accumulators);
      params.epilogue.block_reduce(accumulators, Gemm::epilogue_group(), shared.reduce_storage);
    }
    if (has_channel && Gemm::epilogue_group().rank() == 0) {
      params.epilogue.finish(Coords<3 + sides>{kept_image, channel}, pixel_tile, accumulators);
    }
  }
};

template <class Params, template <class> class Microkernel>
struct WeightGradient : BlockGemm<Params, Microkernel> {
  using Gemm = BlockGemm<Params, Microkernel>;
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

    // The digits of k are the image and the position along each side.
    Counter<1 + sides> counter{params.images};
    UNROLLED for (int axis = 0; axis < sides; ++axis) {
      counter.radices[1 + axis] = params.axes[axis].positions;
    }
    auto pixel = [&](Coords<1 + sides> digits, bool is_strided) {
      ImageCoords<Params> coords{digits[0]};
      UNROLLED for (int axis = 0; axis < sides; ++axis) {
        coords[2 + axis] = digits[1 + axis] * (is_strided ? Index(params.axes[axis].stride) : 1);
      }
      return coords;
    };

    auto data_row = [&](int m) -> Predicated<2 + sides> {
      auto tap = unravel_m(m);
      ImageCoords<Params> input{0, group * params.channels + tap[1]};
      UNROLLED for (int axis = 0; axis < sides; ++axis) {
        input[2 + axis] = tap_range(params.axes[axis], 0).input(tap[2 + axis]);
      }
      return {input, tap[2] < params.axes[0].taps};
    };
    auto data_step = [&](Coords<1 + sides> digits) { return pixel(digits, true); };
    auto is_padding = [&](ImageCoords<Params> input) { return is_in_padding(params, input); };
    const auto data = [&] {
      using Data = typename Params::Left;
      if constexpr (Data::flat_axis >= 0) return flat_matrix<Data>(pixels, data_row);
      else return implicit_matrix(counter, data_row, data_step, is_padding);
    }();

    auto gradient_column = [&](int n) -> Predicated<2 + sides> {
      return {{0, group * params.filters + first_n + n}, first_n + n < params.filters};
    };
    auto gradient_step = [&](Coords<1 + sides> digits) { return pixel(digits, false); };
    const auto gradient = [&] {
      using Gradient = typename Params::Right;
      if constexpr (Gradient::flat_axis >= 0) return flat_matrix<Gradient>(pixels, gradient_column);
      else return implicit_matrix(counter, gradient_column, gradient_step);
    }();

    typename Gemm::Mma mma;
    Gemm::main_loop(params, data, gradient, pixels, split, mma, shared);

    // A weight's channels are neighbours in memory, so to coalesce the stores, threads run along M.
    Gemm::for_each_part(mma, shared, [&](int first_row) {
      constexpr int rows = Gemm::Result::rows;
      const int m = threadIdx.x % rows;
      auto tap = unravel_m(first_row + m);
      if (tap[2] >= params.axes[0].taps) return;
      Coords<3 + sides> coords;
      UNROLLED for (int axis = 1; axis < 2 + sides; ++axis) coords[axis] = tap[axis];
      coords[2 + sides] = split;
      const auto& epilogue = params.epilogue;
      typename Params::Epilogue::Accumulators none;
      for (int n = threadIdx.x / rows; n < Params::tile_n && first_n + n < params.filters;
           n += Params::threads / rows) {
        coords[0] = group * params.filters + first_n + n;
        epilogue.write(coords, epilogue.read(coords), {shared.result.elements[m][n]}, none);
      }
    });
  }
};
