// Pooling and depthwise convolution, with their gradients, as Ops for the kernel of direct.cuh.
//
//   for (image, pixel, vector of channels) of the output:   // a thread each
//     for tap in the window, outside the padding:
//       total = combine(total, data[image, channels, the tap's pixel])
//
// A gradient with respect to the data is the same loop with a transposed window. It gathers its
// terms, so it needs no atomics.

// Transposed, this is its own gradient.
struct PoolSum {
  template <class Params>
  DEVICE static Vector<Params::lanes> value(const Params& params, ImageCoords<Params> coords) {
    Vector<Params::lanes> total{};
    for_each_tap(params, coords, [&](auto input, auto) {
      const auto term = evaluate(params.data, input);
      UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) total[lane] += term[lane];
    });
    return total;
  }
};

template <bool GivesArgmax>
struct MaxPool {
  template <class Params>
  DEVICE static Vector<Params::lanes> value(const Params& params, ImageCoords<Params> coords) {
    Vector<Params::lanes> highest, argmax{};
    UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) highest[lane] = -infinity();
    for_each_tap(params, coords, [&](auto input, auto tap) {
      const auto term = evaluate(params.data, input);
      UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) {
        if (!is_new_maximum(term[lane], highest[lane])) continue;
        highest[lane] = term[lane];
        argmax[lane] = tap_number(params, tap);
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
  DEVICE static Vector<Params::lanes> value(const Params& params, ImageCoords<Params> coords) {
    Vector<Params::lanes> total{};
    for_each_tap(params, coords, [&](auto window, auto tap) {
      const auto term = evaluate(params.data, window), argmax = evaluate(params.argmax, window);
      const Real number = tap_number(params, tap);
      UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) {
        if (argmax[lane] == number) total[lane] += term[lane];
      }
    });
    return total;
  }
};

// Each channel of the data has `multiplier` filters. With more than one, a vector has one lane.
struct Depthwise {
  template <class Params>
  DEVICE static Vector<Params::lanes> value(const Params& params, ImageCoords<Params> coords) {
    constexpr bool transposed = Params::Axes::transposed;
    const Index first_filter = transposed ? coords[1] * params.multiplier : coords[1];
    const Index filters = transposed ? Index(params.multiplier) : 1;
    Vector<Params::lanes> total{};
    for (Index filter = first_filter; filter < first_filter + filters; ++filter) {
      const Index channel = transposed ? filter : params.multiplier.quotient(filter);
      for_each_tap(params, coords, [&](auto input, auto tap) {
        input[1] = channel;
        tap[1] = filter;
        const auto term = evaluate(params.data, input), weight = evaluate(params.weight, tap);
        UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) {
          total[lane] = fma(term[lane], weight[lane], total[lane]);
        }
      });
    }
    return total;
  }
};

// One term of a depthwise weight's gradient. The epilogue sums them over the images and pixels.
// `coords` has those of the gradient, and then a tap along each side.
struct DepthwiseWeightGradient {
  template <class Params, int Rank>
  DEVICE static Vector<Params::lanes> value(const Params& params, Coords<Rank> coords) {
    ImageCoords<Params> input{coords[0], params.multiplier.quotient(coords[1])};
    ImageCoords<Params> output{coords[0], coords[1]};
    UNROLLED for (int axis = 0; axis < Params::spatial_rank; ++axis) {
      const Index position = coords[2 + axis], tap = coords[2 + Params::spatial_rank + axis];
      output[2 + axis] = position;
      input[2 + axis] = tap_range(params.axes[axis], position).input(tap);
      if (!is_within(input[2 + axis], params.axes[axis].input_size)) return {};
    }
    auto term = evaluate(params.data, input);
    const auto gradient = evaluate(params.gradient, output);
    UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) term[lane] *= gradient[lane];
    return term;
  }
};
