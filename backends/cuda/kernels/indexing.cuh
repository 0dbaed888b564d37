// Gather and scatter-add, over the rows of a batch of tables.
//
//   Gather:      for (batch, i, vector of columns):               // a thread each
//                  result = table[batch, row(i), columns]
//   MergeKeys:   sort key(i) = row(i) * pitch + i, in each batch  // a launch for each pass
//   ScatterAdd:  for (batch, row, vector of columns):             // a thread each
//                  for key in the sorted keys of this row, found by binary search:
//                    result += updates[batch, the key's i, columns]
//
// `pitch` is the most indices that a batch can have. So the keys are distinct, and those of one row
// are sorted by i. One thread adds all the terms of a sum in that order, and needs no atomics.

#ifdef __CUDACC__  // any other compiler has to supply it
// Kernels are compiled to flush float32 denormals to zero, but inline PTX is exempt from that.
DEVICE float add_with_denormals(float left, float right) {
  float sum;
  asm("add.rn.f32 %0, %1, %2;" : "=f"(sum) : "f"(left), "f"(right));
  return sum;
}
#endif

// The row that index i names, or params.rows if it is skipped.
template <class Params>
DEVICE Index row_of(const Params& params, Index batch, Index i) {
  const long long index = params.indices.value({batch, i}), rows = Index(params.rows);
  if (index >= 0 && index < rows) return Index(index);
  if (Params::skips || rows == 0) return Index(rows);
  if (Params::wraps) return Index((index % rows + rows) % rows);
  return Index(index < 0 ? 0 : rows - 1);
}

// The first position in [first, end) whose key is at least `key`, or else `end`.
template <class KeyAt>
DEVICE Index lower_bound(KeyAt key_at, Index first, Index end, long long key) {
  while (first < end) {
    const Index middle = (first + end) / 2;
    if (key_at(middle) < key) first = middle + 1;
    else end = middle;
  }
  return first;
}

// An Op for the kernel of direct.cuh.
struct Gather {
  template <class Params>
  DEVICE static Vector<Params::lanes> value(const Params& params, Coords<3> coords) {
    coords[1] = row_of(params, coords[0], coords[1]);
    if (coords[1] == Index(params.rows)) return {};
    return evaluate(params.table, coords);
  }
};

// One pass of a multiway merge sort, from sorted runs of run_length keys to runs of merged_length.
// A thread takes one key, and moves it past as many keys as are smaller in the runs being merged.
// The first pass has runs of one key, which it computes from the indices.
template <class Params>
struct MergeKeys {
  struct Shared {};

  DEVICE static long long key(const Params& params, Index batch, Index i) {
    if constexpr (Params::is_first_pass) {
      return (long long)row_of(params, batch, i) * Index(params.pitch) + i;
    } else {
      return params.input[batch * params.pitch + i];
    }
  }

  DEVICE static void run(const Params& params, Shared&) {
    const Index count = params.count;
    auto clipped = [&](Index position) { return position < count ? position : count; };
    grid_stride_loop<Params>(params.total_count, [&](Index batch) {
      const Index i = params.pitch.divmod(batch);
      auto key_at = [&](Index position) { return key(params, batch, position); };
      const long long own = key_at(i);
      const Index first = params.merged_length.quotient(i) * params.merged_length;
      const Index end = clipped(first + params.merged_length);
      Index position = first;
      for (Index start = first; start < end; start += params.run_length) {
        position += lower_bound(key_at, start, clipped(start + params.run_length), own) - start;
      }
      params.output[batch * params.pitch + position] = own;
    });
  }
};

// An Op for the kernel of direct.cuh.
struct ScatterAdd {
  DEVICE static float add(float left, float right) { return add_with_denormals(left, right); }
  DEVICE static double add(double left, double right) { return left + right; }

  template <class Params>
  DEVICE static Vector<Params::lanes> value(const Params& params, Coords<3> coords) {
    const long long* keys = params.keys + coords[0] * params.keys_by_batch;
    auto key_at = [&](Index position) { return keys[position]; };
    const Index count = params.count, pitch = params.pitch;
    const long long first_key = (long long)coords[1] * pitch, end_key = first_key + pitch;
    const Index first = lower_bound(key_at, 0, count, first_key);
    if (first == count || keys[first] >= end_key) return {};

    // With the end known, the loads of several terms are in flight at once. That matters for a row
    // that most indices name, such as a padding token's.
    const Index end = lower_bound(key_at, first + 1, count, end_key);
    Vector<Params::lanes> total{};
#pragma unroll 8
    for (Index position = first; position < end; ++position) {
      coords[1] = Index(keys[position] - first_key);
      const auto term = evaluate(params.updates, coords);
      UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) {
        total[lane] = add(total[lane], term[lane]);
      }
    }
    return total;
  }
};
