// Several launches of the direct kernel as one. Each is a step, with its Params in a table.
//
//   run this block of the head that it belongs to  // heads are independent, and share the grid
//   if every other block has finished:
//     for step in tail:                            // these may depend on all before them
//       barrier
//       for block in the step's grid: run it
//
// No block waits for another. Which one runs the tail varies, but its results do not.

struct Step {
  const void* params;
  unsigned kind, first_block, blocks_x, blocks_y;
};

template <int Threads>
struct MergedParams {
  static constexpr int threads = Threads;
  const Step* steps;
  unsigned* finished_blocks;  // 0 before and after each launch
  int head_count, step_count;
};

template <class Params, class... Kernels>
struct Merged {
  struct Shared {
    ReduceStorage<Params::threads> storage;
    int is_last;
  };

  DEVICE static void run(const Params& params, Shared& shared) {
    int number = find_head(params);
    Step step = params.steps[number];
    unsigned block = blockIdx.x - step.first_block;
    // The head and the tail share this loop, so that each kernel is inlined once.
    for (;;) {
      const BlockPlace place{block % step.blocks_x, block / step.blocks_x, step.blocks_x,
                             step.blocks_y};
      unsigned kind = 0;
      ((kind++ == step.kind ? run_block(Kernels{}, step, place, shared) : void()), ...);
      if (number < params.head_count) {
        number = params.head_count;
        if (number == params.step_count || !is_last_to_finish(params, shared)) return;
      } else {
        if (++block < step.blocks_x * step.blocks_y) continue;
        if (++number == params.step_count) return;
        __syncthreads();
      }
      step = params.steps[number];
      block = 0;
    }
  }

  DEVICE static int find_head(const Params& params) {
    int low = 0, high = params.head_count;
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      if (params.steps[middle].first_block <= blockIdx.x) low = middle;
      else high = middle;
    }
    return low;
  }

  template <class StepParams, class Op>
  DEVICE static void run_block(Direct<StepParams, Op>, Step step, BlockPlace place,
                               Shared& shared) {
    // Without a copy, each store would force the members to be loaded again.
    const StepParams params = *static_cast<const StepParams*>(step.params);
    Direct<StepParams, Op>::run(params, shared.storage, place);
  }

  // The first fence publishes this block's stores, and the second makes it see those of the others.
  DEVICE static bool is_last_to_finish(const Params& params, Shared& shared) {
    __syncthreads();
    if (threadIdx.x == 0) {
      __threadfence();
      shared.is_last = atomicInc(params.finished_blocks, gridDim.x - 1) == gridDim.x - 1;
      __threadfence();
    }
    __syncthreads();
    return shared.is_last;
  }
};
