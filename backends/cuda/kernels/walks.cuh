// Which taps of a window join a result to its source, along one axis of an image.

// Step i of `count` pairs two evenly spaced numbers. The source's position may lie in the padding.
struct Walk {
  Index first_source, source_step, first_tap, tap_step, count;

  DEVICE Index source(Index step) const { return first_source + step * source_step; }
  DEVICE Index tap(Index step) const { return first_tap + step * tap_step; }
};

// Transposed, only the taps that fall on a multiple of the stride are visited.
template <class Axis>
DEVICE Walk walk(const Axis& axis, Index position) {
  if constexpr (!Axis::transposed) {
    return {position * axis.stride - axis.padding, axis.dilation, 0, 1, axis.taps};
  } else {
    Index source = position + axis.padding;
    for (Index reach = axis.stride.take(source); reach < axis.taps * axis.dilation;
         reach += axis.stride, --source) {
      Index tap = reach;
      if (axis.dilation.take(tap) == 0) {
        const Index count = axis.tap_step.quotient(axis.taps - tap - 1) + 1;
        return {source, axis.source_step, tap, axis.tap_step, count};
      }
    }
    return {0, 0, 0, 0, 0};
  }
}

// Calls visit(source row, source column, tap row, tap column), in row-major order of the taps.
template <class Job, class Visit>
DEVICE void for_each_tap(const Job& job, Cell<4> cell, Visit visit) {
  const Walk down = walk(job.down, cell[2]), across = walk(job.across, cell[3]);
  for (Index i = 0; i < down.count; ++i) {
    if (!is_within(down.source(i), job.down.source_size)) continue;
    for (Index j = 0; j < across.count; ++j) {
      if (!is_within(across.source(j), job.across.source_size)) continue;
      visit(down.source(i), across.source(j), down.tap(i), across.tap(j));
    }
  }
}
