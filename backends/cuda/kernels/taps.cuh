// Which taps of a sliding window connect an output position to input positions.
//
// A tap is one offset within the window. params.axes describes the window along each of an image's
// Params::spatial_rank sides. A transposed window runs backward, as a gradient does: its output is
// the forward pass's input.
//
// Every loop over the axes is unrolled, so arrays that they index stay in registers.

// (image, channel, position along each side), or a weight's (filter, channel, tap along each side).
template <class Params>
using ImageCoords = Coords<2 + Params::spatial_rank>;

// For i in [0, count), tap(i) reads input(i), which may lie in the padding.
struct TapRange {
  Index first_input, input_step, first_tap, tap_step, count;

  DEVICE Index input(Index i) const { return first_input + i * input_step; }
  DEVICE Index tap(Index i) const { return first_tap + i * tap_step; }
};

// Transposed, a tap counts only if the stride divides position + padding - tap * dilation. Such
// taps are evenly spaced, so it is enough to search for the first.
template <class Axis>
DEVICE TapRange tap_range(const Axis& axis, Index position) {
  if constexpr (!Axis::transposed) {
    return {position * axis.stride - axis.padding, axis.dilation, 0, 1, axis.taps};
  } else {
    Index input = position + axis.padding;
    for (Index offset = axis.stride.divmod(input); offset < axis.taps * axis.dilation;
         offset += axis.stride, --input) {
      Index tap = offset;
      if (axis.dilation.divmod(tap) == 0) {
        const Index count = axis.tap_step.quotient(axis.taps - tap - 1) + 1;
        return {input, axis.input_step, tap, axis.tap_step, count};
      }
    }
    return {0, axis.input_step, 0, axis.tap_step, 0};  // steps that never vary need no register
  }
}

// The loops of for_each_tap, from `Axis` inward.
template <int Axis, class Params, class Visit>
DEVICE void for_each_tap_from(const Params& params, const TapRange (&ranges)[Params::spatial_rank],
                              ImageCoords<Params> input, ImageCoords<Params> tap, Visit visit) {
  if constexpr (Axis == Params::spatial_rank) {
    visit(input, tap);
  } else {
    for (Index i = 0; i < ranges[Axis].count; ++i) {
      input[2 + Axis] = ranges[Axis].input(i);
      if (!is_within(input[2 + Axis], params.axes[Axis].input_size)) continue;
      tap[2 + Axis] = ranges[Axis].tap(i);
      for_each_tap_from<Axis + 1>(params, ranges, input, tap, visit);
    }
  }
}

// Calls visit(input, tap) for each tap outside the padding, in row-major order. The input has the
// output's image and channel, and the tap's first two coordinates are 0.
template <class Params, class Visit>
DEVICE void for_each_tap(const Params& params, ImageCoords<Params> output, Visit visit) {
  TapRange ranges[Params::spatial_rank];
  UNROLLED for (int axis = 0; axis < Params::spatial_rank; ++axis) {
    ranges[axis] = tap_range(params.axes[axis], output[2 + axis]);
  }
  for_each_tap_from<0>(params, ranges, output, {}, visit);
}

// Taps are numbered in row-major order.
template <class Params>
DEVICE Index tap_number(const Params& params, ImageCoords<Params> tap) {
  Index number = 0;
  UNROLLED for (int axis = 0; axis < Params::spatial_rank; ++axis) {
    number = number * params.axes[axis].taps + tap[2 + axis];
  }
  return number;
}
