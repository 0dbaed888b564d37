// Which taps of a sliding window connect an output position to input positions.
//
// A tap is one offset within the window. Params::Down and Params::Across describe the window along
// the rows and the columns of an image. A transposed window runs backward, as a gradient does: its
// output is the forward pass's input.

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
    return {0, 0, 0, 0, 0};
  }
}

// Calls visit(input row, input column, tap row, tap column) for each tap outside the padding, in
// row-major order. `coords` is the output's (image, channel, row, column).
template <class Params, class Visit>
DEVICE void for_each_tap(const Params& params, Coords<4> coords, Visit visit) {
  const TapRange down = tap_range(params.down, coords[2]);
  const TapRange across = tap_range(params.across, coords[3]);
  for (Index i = 0; i < down.count; ++i) {
    if (!is_within(down.input(i), params.down.input_size)) continue;
    for (Index j = 0; j < across.count; ++j) {
      if (!is_within(across.input(j), params.across.input_size)) continue;
      visit(down.input(i), across.input(j), down.tap(i), across.tap(j));
    }
  }
}
