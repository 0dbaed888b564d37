// The direct kernel, for elementwise work and reductions. An Op computes each element on its own,
// and the generated epilogue applies the fused formula, and stores or accumulates its results.
//
//   for kept in vectors of the axes that are not reduced:  // over blockIdx.x and thread groups
//     for reduced in elements of the reduced axes:         // over blockIdx.y and a group's threads
//       epilogue.write(kept, reduced, Op::value(kept, reduced), accumulators)
//     block-reduce the accumulators, and store them
//
// With nothing to reduce, a thread group is one thread. With several blocks along y, each stores a
// partial result, and a second launch merges those.

// A block's index in its grid, and the grid's size. They are not CUDA's own in a merged launch.
struct BlockPlace {
  unsigned x, y, blocks_x, blocks_y;
};

template <class Params, class Op>
struct Direct {
  using Shared = ReduceStorage<Params::threads>;

  DEVICE static void run(const Params& params, Shared& storage) {
    run(params, storage, {blockIdx.x, blockIdx.y, gridDim.x, gridDim.y});
  }

  DEVICE static void run(const Params& params, Shared& storage, BlockPlace place) {
    constexpr bool reduces = Params::reduces;
    const ThreadGroup group =
        reduces ? ThreadGroup{int(params.group_size), int(params.group_stride)} : ThreadGroup{1, 1};
    const Index groups = Params::threads / group.size;
    const Index kept_count = params.kept_count, reduced_count = reduces ? params.reduced_count : 1;
    const Index first_reduced = reduces ? Index(place.y) * group.size + group.rank() : 0;
    const auto& epilogue = params.epilogue;

    for (Index first = place.x * groups; first < kept_count; first += place.blocks_x * groups) {
      const Index kept = first + group.index();
      typename Params::Epilogue::Accumulators accumulators;
      for (Index reduced = first_reduced; kept < kept_count && reduced < reduced_count;
           reduced += place.blocks_y * group.size) {
        const auto coords = params.coords(kept, reduced);
        epilogue.write(coords, epilogue.read(coords), Op::value(params, coords), accumulators);
      }
      epilogue.block_reduce(accumulators, group, storage);
      if (kept < kept_count && group.rank() == 0) {
        epilogue.finish(params.coords(kept, 0), place.y, accumulators);
      }
    }
  }
};

// The Op for an epilogue that needs only its own operands.
struct EpilogueOnly {
  template <class Params, int Rank>
  DEVICE static Vector<Params::lanes> value(const Params&, Coords<Rank>) { return {}; }
};

// The Op that completes a split-K matrix product. The partial sums have the split as a last axis.
struct ReduceSplitK {
  template <class Params, int Rank>
  DEVICE static Vector<Params::lanes> value(const Params& params, Coords<Rank> coords) {
    Coords<Rank + 1> partial;
    UNROLLED for (int axis = 0; axis < Rank; ++axis) partial[axis] = coords[axis];
    Vector<Params::lanes> total{};
#pragma unroll 4  // left alone, the compiler unrolls until few warps fit a multiprocessor
    for (Index split = 0; split < params.split_count; ++split) {
      partial[Rank] = split;
      const auto term = evaluate(params.partials, partial);
      UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) total[lane] += term[lane];
    }
    return total;
  }
};
