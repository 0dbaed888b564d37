// The main loop and the epilogue of a matrix product (GEMM). A block computes one tile of
// tile_m x tile_n sums over its split of K, with two buffers in shared memory:
//
//   for panel in this split's panels of tile_k steps:
//     load both operands of `panel` from global memory into registers
//     multiply the previous panel, from one buffer                   // hides those loads
//     apply the prologues, and store `panel` to the other buffer
//   stage the sums in shared memory
//   for (m, n) in the tile: epilogue.write(sums[m][n])
//
// The matrices are implicit. A kernel passes functions locate(mn, k), which map an entry to the
// coordinates of a tensor. `mn` is a row of the tile for the left operand, a column for the right.

// Outside the matrix, the entry is 0 and `coords` are any that are safe to read. Reading them
// anyway keeps branches out of the loads, so that all of a thread's are in flight at once.
template <int Rank>
struct Predicated {
  Coords<Rank> coords;
  bool is_inside;
};

// Moves a thread's share of a panel from global to shared memory, through its registers. Vectors
// and neighbouring threads run along K if the operand is K-major, and else along M or N.
template <class Prologue, int Extent, int Threads>
struct TileLoader {
  static constexpr int lanes = Prologue::lanes;
  static constexpr int inner_threads = (Prologue::is_k_major ? tile_k : Extent) / lanes;
  static constexpr int vectors = Extent * tile_k / lanes;
  static constexpr int vectors_per_thread = (vectors + Threads - 1) / Threads;

  typename Prologue::Inputs inputs[vectors_per_thread];
  bool is_inside[vectors_per_thread];

  // Calls visit(i, mn, k) for this thread's vector i, which starts at (mn, k) of the panel.
  template <class Visit>
  DEVICE static void for_each_vector(Visit visit) {
    if (vectors < Threads && threadIdx.x >= vectors) return;
    UNROLLED for (int i = 0; i < vectors_per_thread; ++i) {
      const int inner = threadIdx.x % inner_threads * lanes;
      const int outer = threadIdx.x / inner_threads + i * (Threads / inner_threads);
      Prologue::is_k_major ? visit(i, outer, inner) : visit(i, inner, outer);
    }
  }

  template <class Locate>
  DEVICE void load_global(const Prologue& prologue, Locate locate, Index panel) {
    for_each_vector([&](int i, int mn, int k) {
      const auto entry = locate(mn, panel * tile_k + k);
      inputs[i] = prologue.read(entry.coords);
      is_inside[i] = entry.is_inside;
    });
  }

  // This avoids bank conflicts when a K-major operand is stored. Every operand permutes its steps
  // alike, so the products still pair up, and the order of a sum does not depend on the layouts.
  DEVICE static int swizzle(int k) { return k % 4 * 4 + k / 4; }

  template <class Mma>
  DEVICE void store_shared(const Prologue& prologue, Panel<Extent>& panel) const {
    for_each_vector([&](int i, int mn, int k) {
      auto values = prologue.compute(inputs[i]);
      UNROLLED for (int lane = 0; lane < lanes; ++lane) {
        values[lane] = is_inside[i] ? Mma::round_operand(values[lane]) : 0;
        if (Prologue::is_k_major) panel.elements[swizzle(k + lane)][mn] = values[lane];
      }
      if (!Prologue::is_k_major) store(values, &panel.elements[swizzle(k)][mn]);
    });
  }
};

template <class Params, template <int, int> class Mma>
struct BlockGemm {
  static constexpr int tile_m = Params::tile_m, tile_n = Params::tile_n, threads = Params::threads;
  using Epilogue = typename Params::Epilogue;

  union Shared {
    struct {
      Panel<tile_m> left;
      Panel<tile_n> right;
    } buffers[2];
    ResultTile<tile_m, tile_n> result;
    ReduceStorage<threads> reduce_storage;
  };

  // Leaves in shared.result the sums over one of params.split_count equal shares of K.
  template <class LocateLeft, class LocateRight>
  DEVICE static void main_loop(const Params& params, LocateLeft locate_left,
                               LocateRight locate_right, Index k_size, Index split,
                               Shared& shared) {
    const Index panels = (k_size + tile_k - 1) / tile_k;
    const Index share = params.split_count.quotient(panels + params.split_count - 1);
    const Index first = split * share, end = first + share < panels ? first + share : panels;

    using TileMma = Mma<tile_m, tile_n>;
    TileMma mma;
    TileLoader<typename Params::Left, tile_m, threads> left;
    TileLoader<typename Params::Right, tile_n, threads> right;
    for (Index panel = first; panel <= end; ++panel) {
      auto &filling = shared.buffers[panel & 1], &ready = shared.buffers[~panel & 1];
      if (panel < end) {
        left.load_global(params.left, locate_left, panel);
        right.load_global(params.right, locate_right, panel);
      }
      if (panel > first) mma.accumulate(ready.left, ready.right);
      if (panel < end) {
        left.template store_shared<TileMma>(params.left, filling.left);
        right.template store_shared<TileMma>(params.right, filling.right);
      }
      __syncthreads();  // the buffers change roles
    }
    mma.store_shared(shared.result);
    __syncthreads();  // each sum is read by another thread than computed it
  }

  // In the epilogue, each group of threads takes one vector of columns and shares out the rows.
  static constexpr int lanes = Epilogue::lanes;
  static constexpr int group_count = tile_n / lanes, group_size = threads / group_count;

  DEVICE static ThreadGroup epilogue_group() { return {group_size, group_count}; }
  DEVICE static int epilogue_column() { return epilogue_group().index() * lanes; }

  // locate(m) gives the output's coordinates for row m of the tile, at this thread's column.
  template <class Locate>
  DEVICE static void run_epilogue(const Epilogue& epilogue, Locate locate, const Shared& shared,
                                  typename Epilogue::Accumulators& accumulators) {
    // The compiler cannot move a load above a store that it may alias, so this batches the loads.
    constexpr int rows_at_once = tile_m / group_size < 4 ? tile_m / group_size : 4;
    const int column = epilogue_column();
    for (int first = epilogue_group().rank(); first < tile_m; first += rows_at_once * group_size) {
      decltype(locate(0)) rows[rows_at_once];
      typename Epilogue::Inputs inputs[rows_at_once];
      UNROLLED for (int i = 0; i < rows_at_once; ++i) {
        rows[i] = locate(first + i * group_size);
        if (rows[i].is_inside) inputs[i] = epilogue.read(rows[i].coords);
      }
      UNROLLED for (int i = 0; i < rows_at_once; ++i) {
        const auto sums = load<lanes>(&shared.result.elements[first + i * group_size][column]);
        if (rows[i].is_inside) epilogue.write(rows[i].coords, inputs[i], sums, accumulators);
      }
    }
  }
};
