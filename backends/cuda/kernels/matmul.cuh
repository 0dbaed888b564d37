// A batch of matrix products with any strides, on the main loop of gemm.cuh.
//
//   for batch, split of K, tile of M, tile of N:   // a block each
//     for (m, n) in the tile, k in the split:
//       output[batch, m, n, split] += left[batch, m, k] * right[batch, k, n]
//
// Both prologues and the epilogue take the coordinates (batch axes..., row, column, split). Only an
// epilogue that stores partial sums uses the split.

template <class Params, template <class> class Microkernel>
struct MatMul : BlockGemm<Params, Microkernel> {
  using Gemm = BlockGemm<Params, Microkernel>;
  using typename Gemm::Shared;

  DEVICE static void run(const Params& params, Shared& shared) {
    Index batch = blockIdx.x;
    const Index first_n = params.tiles_n.divmod(batch) * Params::tile_n;
    const Index first_m = params.tiles_m.divmod(batch) * Params::tile_m;
    const Index split = params.split_count.divmod(batch);
    if (batch >= params.batch_count) return;  // the grid is that of the largest batch

    const auto origin = params.coords(batch, 0);
    constexpr int row_axis = Params::batch_rank, column_axis = row_axis + 1, rank = row_axis + 3;
    const Index m_size = params.m_size, n_size = params.n_size, k_size = params.k_size;
    auto matrix = [&](int axis, Index first, Index size, int k_axis) {
      auto along_mn = [=](int mn) {
        Predicated<rank> line{origin, first + mn < size};
        line.coords[axis] = first + mn;
        return line;
      };
      auto along_k = [=](Coords<1> digits) {
        Coords<rank> coords{};
        coords[k_axis] = digits[0];
        return coords;
      };
      return implicit_matrix(Counter<1>{k_size}, along_mn, along_k);
    };
    const Index column = first_n + Gemm::epilogue_column();
    auto locate_output = [&](int m) {
      Predicated<rank> entry{origin, first_m + m < m_size && column < n_size};
      entry.coords[row_axis] = first_m + m;
      entry.coords[column_axis] = column < n_size ? column : 0;
      entry.coords[rank - 1] = split;
      return entry;
    };

    typename Gemm::Mma mma;
    typename Params::Epilogue::Accumulators none;
    Gemm::main_loop(params, matrix(row_axis, first_m, m_size, column_axis),
                    matrix(column_axis, first_n, n_size, row_axis), k_size, split, mma, shared);
    Gemm::run_epilogue(params.epilogue, locate_output, mma, shared, none);
  }
};
