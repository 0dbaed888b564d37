// The main loop and the epilogue of a matrix product (GEMM). A block computes one tile of
// tile_m x tile_n sums over its split of K, with a ring of stages in shared memory:
//
//   for panel in this split's panels of tile_k steps:
//     wait until `panel` is in its stage
//     start loading both operands of a later panel, for the stage that has just been freed
//     multiply `panel`                                               // hides those loads
//     apply the prologues to what was loaded into registers, and store it to that stage
//   for each part of the tile:
//     stage its sums in shared memory
//     for (m, n) in the part: epilogue.write(sums[m][n])
//
// loaders.cuh moves the operands. The microkernel, Mma, is in mma.cuh or tensor_cores.cuh.

// Finished sums, staged in shared memory so that the epilogue can take them in any order. The
// largest tile would pass the 48 KiB that a kernel gets without asking, so it comes in two parts.
template <int M, int N>
struct alignas(16) ResultTile {
  static constexpr int rows = M * N > 128 * 64 ? M / 2 : M;
  Real elements[rows][N + 4];
};

template <class Params, template <class> class Microkernel>
struct BlockGemm {
  static constexpr int tile_m = Params::tile_m, tile_n = Params::tile_n, tile_k = Params::tile_k;
  static constexpr int threads = Params::threads;
  using Mma = Microkernel<Params>;
  using Epilogue = typename Params::Epilogue;
  using LeftPanel = typename Mma::Left;
  using RightPanel = typename Mma::Right;
  using Result = ResultTile<tile_m, tile_n>;

  union Shared {
    struct {
      LeftPanel left;
      RightPanel right;
    } stages[Mma::stages];
    Result result;
    ReduceStorage<threads> reduce_storage;
  };

  // Leaves in `mma` the sums over one of params.split_count equal shares of K.
  template <class Left, class Right>
  DEVICE static void main_loop(const Params& params, const Left& left_matrix,
                               const Right& right_matrix, Index k_size, Index split, Mma& mma,
                               Shared& shared) {
    const Index all_panels = (k_size + tile_k - 1) / tile_k;
    const Index share = params.split_count.quotient(all_panels + params.split_count - 1);
    const Index first = split * share, first_k = first * tile_k;
    const Index panels = first + share < all_panels ? share : all_panels - first;

    TileLoader<typename Params::Left, LeftPanel, threads, Left> left(
        params.left, left_matrix, first_k);
    TileLoader<typename Params::Right, RightPanel, threads, Right> right(
        params.right, right_matrix, first_k);
    constexpr int lead = Mma::stages - 1;  // by how many panels the loads run ahead
    int stage = 0;
    _Pragma("unroll 1") for (Index panel = -lead; panel < panels; ++panel) {
      auto& filling = shared.stages[stage];
      stage = stage == lead ? 0 : stage + 1;
      const bool loads = panel + lead < panels;
      auto& ready = shared.stages[stage];
      Mma::wait();
      if (panel >= 0) {
        left.round_copies(ready.left);
        right.round_copies(ready.right);
      }
      __syncthreads();  // one stage is full, and no thread still reads the one before it
      if (loads) {
        left.start(filling.left);
        right.start(filling.right);
      }
      Mma::commit();
      if (panel >= 0) mma.accumulate(ready.left, ready.right);
      if (loads) {
        left.finish(filling.left);
        right.finish(filling.right);
      }
    }
  }

  // Calls visit(first_m) while shared.result holds the sums from that row of the tile on.
  template <class Visit>
  DEVICE static void for_each_part(const Mma& mma, Shared& shared, Visit visit) {
    _Pragma("unroll 1") for (int first_m = 0; first_m < tile_m; first_m += Result::rows) {
      __syncthreads();  // other threads may still be reading the last panel, or part
      mma.store_shared(shared.result, first_m);
      __syncthreads();  // each sum is read by another thread than computed it
      visit(first_m);
    }
  }

  // In the epilogue, each group of threads takes one vector of columns and shares out the rows.
  static constexpr int lanes = Epilogue::lanes;
  static constexpr int group_count = tile_n / lanes, group_size = threads / group_count;

  DEVICE static ThreadGroup epilogue_group() { return {group_size, group_count}; }
  DEVICE static int epilogue_column() { return epilogue_group().index() * lanes; }

  // locate(m) gives the output's coordinates for row m of the tile, at this thread's column. In
  // place of a column that the matrix lacks, it gives the first.
  template <class Locate>
  DEVICE static void run_epilogue(const Epilogue& epilogue, Locate locate, const Mma& mma,
                                  Shared& shared, typename Epilogue::Accumulators& accumulators) {
    // The compiler cannot move a load above a store that it may alias, so this batches the loads.
    constexpr int rows_at_once = Result::rows / group_size < 4 ? Result::rows / group_size : 4;
    const int column = epilogue_column();
    const auto common = epilogue.read_common(locate(0).coords);
    for_each_part(mma, shared, [&](int first_m) {
      _Pragma("unroll 1")
      for (int m = epilogue_group().rank(); m < Result::rows; m += rows_at_once * group_size) {
        decltype(locate(0)) rows[rows_at_once];
        typename Epilogue::Inputs inputs[rows_at_once];
        UNROLLED for (int i = 0; i < rows_at_once; ++i) {
          rows[i] = locate(first_m + m + i * group_size);
          if (rows[i].is_inside) inputs[i] = epilogue.read(rows[i].coords);
        }
        UNROLLED for (int i = 0; i < rows_at_once; ++i) {
          const auto sums = load<lanes>(&shared.result.elements[m + i * group_size][column]);
          if (!rows[i].is_inside) continue;
          // This replaces what `read` gave for the common inputs, so those loads are dropped.
          const auto own = epilogue.with_common(inputs[i], common);
          epilogue.write(rows[i].coords, own, sums, accumulators);
        }
      }
    });
  }
};
