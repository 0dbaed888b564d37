// The microkernels of a matrix product: a block of 128 threads multiplies two panels from shared
// memory, each thread into accumulators in its own registers.
//
//   for k in range(tile_k):
//     for (m, n) in this thread's share of the tile:
//       sums[m][n] += left[k][m] * right[k][n]
//
// SimtMma does that with scalar fused multiply-adds, and TensorCoreMma with mma.sync on TF32.

constexpr int tile_k = 16;

// tile_k steps of one operand. Extent is the tile's M for the left one, and its N for the right.
// The padding puts four neighbouring steps in different banks of shared memory.
template <int Extent>
struct alignas(16) Panel {
  Real elements[tile_k][Extent + 8];
};

// The finished sums, staged in shared memory so that the epilogue can take them in any order.
template <int M, int N>
struct alignas(16) ResultTile {
  Real elements[M][N + 4];
};

// The threads form a grid of 16 along M by 8 along N.
template <int M, int N>
struct SimtMma {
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
  using Rows = ThreadSlice<M / 16, 16>;
  using Columns = ThreadSlice<N / 8, 8>;

  Real sums[Rows::count][Columns::count] = {};

  DEVICE static Real round_operand(Real value) { return value; }

  DEVICE void accumulate(const Panel<M>& left, const Panel<N>& right) {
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

  DEVICE void store_shared(ResultTile<M, N>& result) const {
    UNROLLED for (int i = 0; i < Rows::count; ++i) {
      Real* row = result.elements[Rows::position(threadIdx.x / 8, i)];
      UNROLLED for (int j = 0; j < Columns::count; ++j) {
        row[Columns::position(threadIdx.x % 8, j)] = sums[i][j];
      }
    }
  }
};

#ifdef __CUDACC__  // any other compiler has to supply these two
DEVICE float round_to_tf32(float value) {
  unsigned bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return __uint_as_float(bits);
}

DEVICE void multiply_fragments(float (&sums)[4], const float (&left)[4], const float (&right)[2]) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(__float_as_uint(left[0])), "r"(__float_as_uint(left[1])),
        "r"(__float_as_uint(left[2])), "r"(__float_as_uint(left[3])),
        "r"(__float_as_uint(right[0])), "r"(__float_as_uint(right[1])));
}
#endif

// Each of the four warps owns a quarter of the rows, in fragments of 16 rows by 8 columns. PTX
// lays a fragment out by a thread's quad, which is four neighbouring threads, and its rank in it.
template <int M, int N>
struct TensorCoreMma {
  static constexpr int fragments_m = M / 4 / 16, fragments_n = N / 8;

  float sums[fragments_m][fragments_n][4] = {};

  DEVICE static int quad() { return threadIdx.x % 32 / 4; }
  DEVICE static int quad_rank() { return threadIdx.x % 4; }
  DEVICE static int row(int fragment) {
    return (threadIdx.x / 32 * fragments_m + fragment) * 16 + quad();
  }

  DEVICE static float round_operand(float value) { return round_to_tf32(value); }

  DEVICE void accumulate(const Panel<M>& left, const Panel<N>& right) {
    UNROLLED for (int first_k = 0; first_k < tile_k; first_k += 8) {
      const int k = first_k + quad_rank();
      float lefts[fragments_m][4], rights[2];
      UNROLLED for (int i = 0; i < fragments_m; ++i) {
        UNROLLED for (int n = 0; n < 4; ++n) {
          lefts[i][n] = left.elements[k + n / 2 * 4][row(i) + n % 2 * 8];
        }
      }
      UNROLLED for (int j = 0; j < fragments_n; ++j) {
        UNROLLED for (int n = 0; n < 2; ++n) rights[n] = right.elements[k + n * 4][j * 8 + quad()];
        UNROLLED for (int i = 0; i < fragments_m; ++i) {
          multiply_fragments(sums[i][j], lefts[i], rights);
        }
      }
    }
  }

  DEVICE void store_shared(ResultTile<M, N>& result) const {
    UNROLLED for (int i = 0; i < fragments_m; ++i) {
      UNROLLED for (int j = 0; j < fragments_n; ++j) {
        UNROLLED for (int n = 0; n < 4; ++n) {
          result.elements[row(i) + n / 2 * 8][j * 8 + quad_rank() * 2 + n % 2] = sums[i][j][n];
        }
      }
    }
  }
};
