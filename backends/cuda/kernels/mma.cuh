// The scalar microkernel of a matrix product: a block of 128 threads multiplies two panels from
// shared memory with fused multiply-adds, each thread into accumulators in its own registers.
//
//   for k in range(tile_k):
//     for (m, n) in this thread's share of the tile:
//       sums[m][n] += left[k][m] * right[k][n]

// Depth steps of one operand. Extent is the tile's M for the left one, and its N for the right.
// The padding puts four neighbouring steps in different banks of shared memory.
template <class Operand, int Extent, int Depth>
struct alignas(16) PaddedPanel {
  static constexpr int extent = Extent, depth = Depth, lanes = Operand::lanes;
  static constexpr bool is_copied = false;

  Real elements[Depth][Extent + 8];

  // This avoids bank conflicts when a K-major operand is stored. Every operand permutes its steps
  // alike, so the products still pair up, and the order of a sum does not depend on the layouts.
  DEVICE static int swizzle(int k) { return k % 4 * 4 + k / 4; }

  using Place = Position;
  DEVICE static Place place_of(Position own) { return own; }

  DEVICE void put(Place own, Position fixed, Vector<lanes> values, bool is_inside) {
    const int mn = own.mn + fixed.mn, k = own.k + fixed.k;
    UNROLLED for (int lane = 0; lane < lanes; ++lane) {
      values[lane] = is_inside ? values[lane] : 0;
      if (Operand::is_k_major) elements[swizzle(k + lane)][mn] = values[lane];
    }
    if (!Operand::is_k_major) store(values, &elements[swizzle(k)][mn]);
  }
};

// The threads form a grid of 16 along M by 8 along N.
template <class Params>
struct SimtMma {
  static constexpr int stages = 2, tile_k = Params::tile_k;

  using Left = PaddedPanel<typename Params::Left, Params::tile_m, tile_k>;
  using Right = PaddedPanel<typename Params::Right, Params::tile_n, tile_k>;

  // A thread's Count rows, or columns. They come in chunks that one vector load fetches, and the
  // chunks of the Threads threads along that side are interleaved.
  template <int Count, int Threads>
  struct ThreadSlice {
    static constexpr int count = Count;
    static constexpr int width = Count * sizeof(Real) < 16 ? Count : 16 / sizeof(Real);

    DEVICE static int position(int thread, int i) {
      return (i / width * Threads + thread) * width + i % width;
    }

    DEVICE static Vector<Count> load_fragment(const Real* elements, int thread) {
      Vector<Count> fragment;
      UNROLLED for (int start = 0; start < Count; start += width) {
        const auto chunk = load<width>(elements + position(thread, start));
        UNROLLED for (int lane = 0; lane < width; ++lane) fragment[start + lane] = chunk[lane];
      }
      return fragment;
    }
  };
  using Rows = ThreadSlice<Params::tile_m / 16, 16>;
  using Columns = ThreadSlice<Params::tile_n / 8, 8>;

  Real sums[Rows::count][Columns::count] = {};

  // It starts no asynchronous copies.
  DEVICE static void commit() {}
  DEVICE static void wait() {}

  DEVICE void accumulate(const Left& left, const Right& right) {
    UNROLLED for (int k = 0; k < tile_k; ++k) {
      const auto lefts = Rows::load_fragment(left.elements[k], threadIdx.x / 8);
      const auto rights = Columns::load_fragment(right.elements[k], threadIdx.x % 8);
      UNROLLED for (int i = 0; i < Rows::count; ++i) {
        UNROLLED for (int j = 0; j < Columns::count; ++j) {
          sums[i][j] = fma(lefts[i], rights[j], sums[i][j]);
        }
      }
    }
  }

  template <class Result>
  DEVICE void store_shared(Result& result, int) const {
    static_assert(Result::rows == Params::tile_m);
    UNROLLED for (int i = 0; i < Rows::count; ++i) {
      Real* row = result.elements[Rows::position(threadIdx.x / 8, i)];
      UNROLLED for (int j = 0; j < Columns::count; ++j) {
        row[Columns::position(threadIdx.x % 8, j)] = sums[i][j];
      }
    }
  }
};
