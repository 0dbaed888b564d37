// Convolution and its two gradients as implicit GEMMs, on the main loop of gemm.cuh.
//
//   Convolve:        for group, pixel (M), filter (N), (tap, channel) (K):
//                      output[pixel, filter] += data[pixel + tap, channel] * weight[K, N]
//   WeightGradient:  for group, (tap, channel) (M), filter (N), pixel (K):
//                      output[M, N] += data[pixel + tap, channel] * gradient[pixel, filter]
//
// A block takes one tile of M x N and one split of K. The split is the last coordinate that it
// gives its epilogue, which stores partial sums if there are several.

// The weight has the axes (group, output channel, input channel, tap row, tap column).
//
// Transposed, this is the gradient with respect to the data. Output pixels whose coordinates are
// equal modulo the stride form a phase. They use the same taps, so a block takes pixels of one
// phase, and multiplies no zeros. A forward convolution has a single phase.
template <class Params, template <int, int> class Mma>
struct Convolve : BlockGemm<Params, Mma> {
  using Gemm = BlockGemm<Params, Mma>;
  using typename Gemm::Shared;

  DEVICE static void run(const Params& params, Shared& shared) {
    Index number = blockIdx.x;
    const Index first_n = params.tiles_n.divmod(number) * Params::tile_n;
    const Index group = params.groups.divmod(number), split = params.split_count.divmod(number);
    const Index pixel_tile = number;
    const Index phase_across = params.phases_across.divmod(number);
    const Index phase_down = params.phases_down.divmod(number);
    const Index first_pixel = number * Params::tile_m, pixels = params.pixels;

    const TapRange down = tap_range(params.down, phase_down);
    const TapRange across = tap_range(params.across, phase_across);
    const Index k_size = down.count * across.count * params.input_channels;

    // Gives (image, y, x), where y and x count the pixels of this phase only.
    auto unravel_m = [&](int m) {
      Index pixel = first_pixel + m;
      const Index x = params.pixels_across.divmod(pixel), y = params.pixels_down.divmod(pixel);
      return Coords<3>{pixel, y, x};
    };
    auto unravel_k = [&](Index k) {
      const Index channel = params.input_channels.divmod(k);
      return Coords<3>{channel, k / across.count, k % across.count};
    };
    auto locate_data = [&](int m, Index k) -> Predicated<4> {
      const auto [image, y, x] = unravel_m(m).at;
      const auto [channel, i, j] = unravel_k(k).at;
      const Index input_y = down.input(i) + y * params.input_step_down;
      const Index input_x = across.input(j) + x * params.input_step_across;
      const bool is_inside = first_pixel + m < pixels && k < k_size &&
                             is_within(input_y, params.down.input_size) &&
                             is_within(input_x, params.across.input_size);
      return {{is_inside ? image : 0, group * params.input_channels + channel,
               is_inside ? input_y : 0, is_inside ? input_x : 0},
              is_inside};
    };
    auto locate_weight = [&](int n, Index k) -> Predicated<5> {
      const bool is_inside = first_n + n < params.channels && k < k_size;
      const auto [channel, i, j] = unravel_k(k < k_size ? k : 0).at;
      return {{group, is_inside ? first_n + n : 0, channel, down.tap(i), across.tap(j)}, is_inside};
    };

    const Index column = first_n + Gemm::epilogue_column();
    const bool has_channel = column < params.channels;
    const Index channel = group * params.channels + (has_channel ? column : 0);
    auto locate_output = [&](int m) -> Predicated<5> {
      const auto [image, phase_y, phase_x] = unravel_m(m).at;
      const Index y = phase_y * params.phases_down + phase_down;
      const Index x = phase_x * params.phases_across + phase_across;
      const bool is_inside =
          has_channel && first_pixel + m < pixels && y < params.height && x < params.width;
      return {{image, channel, y, x, split}, is_inside};
    };

    // The grid is that of the largest batch. A block past the end of a smaller one still stores its
    // empty accumulators, since the launch that merges the partial reductions reads them all.
    typename Params::Epilogue::Accumulators accumulators;
    if (first_pixel < pixels) {
      Gemm::main_loop(params, locate_data, locate_weight, k_size, split, shared);
      Gemm::run_epilogue(params.epilogue, locate_output, shared, accumulators);
      params.epilogue.block_reduce(accumulators, Gemm::epilogue_group(), shared.reduce_storage);
    }
    if (has_channel && Gemm::epilogue_group().rank() == 0) {
      params.epilogue.finish(Coords<5>{0, channel, 0, 0, 0}, pixel_tile, accumulators);
    }
  }
};

template <class Params, template <int, int> class Mma>
struct WeightGradient : BlockGemm<Params, Mma> {
  using Gemm = BlockGemm<Params, Mma>;
  using typename Gemm::Shared;

  DEVICE static void run(const Params& params, Shared& shared) {
    Index split = blockIdx.x;
    const Index first_m = params.tiles_m.divmod(split) * Params::tile_m;
    const Index first_n = params.tiles_n.divmod(split) * Params::tile_n;
    const Index group = params.groups.divmod(split), pixels = params.pixels;

    auto unravel_m = [&](int m) {
      Index tap = first_m + m;
      const Index channel = params.channels.divmod(tap);
      const Index tap_column = params.across.taps.divmod(tap);
      return Coords<3>{channel, tap, tap_column};
    };
    auto unravel_k = [&](Index pixel) {
      const Index x = params.pixels_across.divmod(pixel), y = params.pixels_down.divmod(pixel);
      return Coords<3>{pixel, y, x};
    };
    auto locate_data = [&](int m, Index pixel) -> Predicated<4> {
      const auto [channel, tap_row, tap_column] = unravel_m(m).at;
      const auto [image, y, x] = unravel_k(pixel).at;
      const bool has_tap = tap_row < params.down.taps;
      const Index data_y = tap_range(params.down, y).input(has_tap ? tap_row : 0);
      const Index data_x = tap_range(params.across, x).input(tap_column);
      const bool is_inside = pixel < pixels && has_tap &&
                             is_within(data_y, params.down.input_size) &&
                             is_within(data_x, params.across.input_size);
      return {{is_inside ? image : 0, group * params.channels + channel, is_inside ? data_y : 0,
               is_inside ? data_x : 0},
              is_inside};
    };
    auto locate_gradient = [&](int n, Index pixel) -> Predicated<4> {
      const bool has_filter = first_n + n < params.filters;
      const auto [image, y, x] = unravel_k(pixel < pixels ? pixel : 0).at;
      return {{image, group * params.filters + (has_filter ? first_n + n : 0), y, x},
              has_filter && pixel < pixels};
    };
    Gemm::main_loop(params, locate_data, locate_gradient, pixels, split, shared);

    // A weight's channels are neighbours in memory, so to coalesce the stores, threads run along M.
    const int m = threadIdx.x % Params::tile_m;
    const auto [channel, tap_row, tap_column] = unravel_m(m).at;
    if (tap_row >= params.down.taps) return;
    const auto& epilogue = params.epilogue;
    typename Params::Epilogue::Accumulators none;
    for (int n = threadIdx.x / Params::tile_m; n < Params::tile_n && first_n + n < params.filters;
         n += Params::threads / Params::tile_m) {
      const Index filter = group * params.filters + first_n + n;
      const Coords<5> coords{filter, channel, tap_row, tap_column, split};
      epilogue.write(coords, epilogue.read(coords), {shared.result.elements[m][n]}, none);
    }
  }
};
