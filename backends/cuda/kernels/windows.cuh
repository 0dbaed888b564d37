// Pooling and depthwise convolution, with their gradients, as Ops for the kernel of direct.cuh.
//
//   for (image, row, column, vector of channels) of the output:   // a thread each
//     for tap in the window, outside the padding:
//       total = combine(total, data[image, channels, the tap's row, the tap's column])
//
// A gradient with respect to the data is the same loop with a transposed window. It gathers its
// terms, so it needs no atomics. `coords` is (image, channel, row, column).

// Transposed, this is its own gradient.
struct PoolSum {
  template <class Params>
  DEVICE static Vector<Params::lanes> value(const Params& params, Coords<4> coords) {
    Vector<Params::lanes> total{};
    for_each_tap(params, coords, [&](Index row, Index column, Index, Index) {
      const auto term = evaluate(params.data, Coords<4>{coords[0], coords[1], row, column});
      UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) total[lane] += term[lane];
    });
    return total;
  }
};

template <bool GivesArgmax>
struct MaxPool {
  template <class Params>
  DEVICE static Vector<Params::lanes> value(const Params& params, Coords<4> coords) {
    Vector<Params::lanes> highest, argmax{};
    UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) highest[lane] = -infinity();
    for_each_tap(params, coords, [&](Index row, Index column, Index tap_row, Index tap_column) {
      const auto term = evaluate(params.data, Coords<4>{coords[0], coords[1], row, column});
      UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) {
        if (!is_new_maximum(term[lane], highest[lane])) continue;
        highest[lane] = term[lane];
        argmax[lane] = tap_row * params.across.taps + tap_column;
      }
    });
    return GivesArgmax ? argmax : highest;
  }
};

using PoolMaximum = MaxPool<false>;
using PoolArgmax = MaxPool<true>;

// Adds the gradient of each window whose maximum lay at this element.
struct MaxPoolGradient {
  template <class Params>
  DEVICE static Vector<Params::lanes> value(const Params& params, Coords<4> coords) {
    Vector<Params::lanes> total{};
    for_each_tap(params, coords, [&](Index row, Index column, Index tap_row, Index tap_column) {
      const Coords<4> window{coords[0], coords[1], row, column};
      const auto term = evaluate(params.data, window), argmax = evaluate(params.argmax, window);
      const Real tap = tap_row * params.across.taps + tap_column;
      UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) {
        if (argmax[lane] == tap) total[lane] += term[lane];
      }
    });
    return total;
  }
};

// Each channel of the data has `multiplier` filters. With more than one, a vector has one lane.
struct Depthwise {
  template <class Params>
  DEVICE static Vector<Params::lanes> value(const Params& params, Coords<4> coords) {
    constexpr bool transposed = Params::Down::transposed;
    const Index first_filter = transposed ? coords[1] * params.multiplier : coords[1];
    const Index filters = transposed ? Index(params.multiplier) : 1;
    Vector<Params::lanes> total{};
    for (Index filter = first_filter; filter < first_filter + filters; ++filter) {
      const Index channel = transposed ? filter : params.multiplier.quotient(filter);
      for_each_tap(params, coords, [&](Index row, Index column, Index tap_row, Index tap_column) {
        const auto term = evaluate(params.data, Coords<4>{coords[0], channel, row, column});
        const auto weight = evaluate(params.weight, Coords<4>{0, filter, tap_row, tap_column});
        UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) {
          total[lane] = fma(term[lane], weight[lane], total[lane]);
        }
      });
    }
    return total;
  }
};

// One term of a depthwise weight's gradient. The epilogue sums them over the images and pixels.
struct DepthwiseWeightGradient {
  template <class Params>
  DEVICE static Vector<Params::lanes> value(const Params& params, Coords<6> coords) {
    const auto [image, filter, y, x, tap_row, tap_column] = coords.at;
    const Index row = tap_range(params.down, y).input(tap_row);
    const Index column = tap_range(params.across, x).input(tap_column);
    if (!is_within(row, params.down.input_size) || !is_within(column, params.across.input_size)) {
      return {};
    }
    const Index channel = params.multiplier.quotient(filter);
    auto term = evaluate(params.data, Coords<4>{image, channel, row, column});
    const auto gradient = evaluate(params.gradient, Coords<4>{image, filter, y, x});
    UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) term[lane] *= gradient[lane];
    return term;
  }
};
