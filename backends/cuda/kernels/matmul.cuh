// A batch of matrix products with any strides, on the main loop of gemm.cuh.
//
//   for batch, split of K, tile of M, tile of N:   // a block each
//     for (m, n) in the tile, k in the split:
//       output[batch, m, n, split] += left[batch, m, k] * right[batch, k, n]
//
// Both prologues and the epilogue take the coordinates (batch axes..., row, column, split). Only an
// epilogue that stores partial sums uses the split.

template <class Params, template <int, int> class Mma>
struct MatMul : BlockGemm<Params, Mma> {
  using Gemm = BlockGemm<Params, Mma>;
  using typename Gemm::Shared;

  DEVICE static void run(const Params& params, Shared& shared) {
    Index batch = blockIdx.x;
    const Index first_n = params.tiles_n.divmod(batch) * Params::tile_n;
    const Index first_m = params.tiles_m.divmod(batch) * Params::tile_m;
    const Index split = params.split_count.divmod(batch);
    if (batch >= params.batch_count) return;  // the grid is that of the largest batch

    const auto origin = params.coords(batch, 0);
    auto locate = [&](Index row, Index rows, Index column, Index columns) {
      constexpr int axis = Params::batch_rank;
      Predicated<axis + 3> entry{origin, row < rows && column < columns};
      entry.coords[axis] = row < rows ? row : 0;
      entry.coords[axis + 1] = column < columns ? column : 0;
      entry.coords[axis + 2] = split;
      return entry;
    };
    const Index m_size = params.m_size, n_size = params.n_size, k_size = params.k_size;
    const Index column = first_n + Gemm::epilogue_column();
    auto locate_left = [&](int m, Index k) { return locate(first_m + m, m_size, k, k_size); };
    auto locate_right = [&](int n, Index k) { return locate(k, k_size, first_n + n, n_size); };
    auto locate_output = [&](int m) { return locate(first_m + m, m_size, column, n_size); };

    typename Params::Epilogue::Accumulators none;
    Gemm::main_loop(params, locate_left, locate_right, k_size, split, shared);
    Gemm::run_epilogue(params.epilogue, locate_output, shared, none);
  }
};
