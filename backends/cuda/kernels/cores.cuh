// The two ways in which a block of 128 threads multiplies panels, each thread into its own sums.

constexpr int panel_depth = 16;

// A few steps of one operand. Its pitch puts four neighbouring rows in different memory banks.
template <int Items>
struct alignas(16) Panel {
  Real cells[panel_depth][Items + 8];
};

template <int Rows, int Columns>
struct alignas(16) Product {
  Real cells[Rows][Columns + 4];
};

// Threads stand 16 by 8. Each owns runs of rows and of columns, so that one load fetches a run.
template <int Rows, int Columns>
struct ScalarCore {
  template <int Count, int Threads>
  struct Side {
    static constexpr int count = Count;
    static constexpr int run = Count * sizeof(Real) < 16 ? Count : 16 / sizeof(Real);

    DEVICE static int item(int thread, int own) {
      return (own / run * Threads + thread) * run + own % run;
    }

    DEVICE static Vector<Count> fetch(const Real* items, int thread) {
      Vector<Count> own;
      UNROLLED for (int start = 0; start < Count; start += run) {
        const auto part = load<run>(items + item(thread, start));
        UNROLLED for (int lane = 0; lane < run; ++lane) own[start + lane] = part[lane];
      }
      return own;
    }
  };
  using Down = Side<Rows / 16, 16>;
  using Across = Side<Columns / 8, 8>;

  Real sums[Down::count][Across::count] = {};

  DEVICE static Real rounded(Real value) { return value; }

  DEVICE void accumulate(const Panel<Rows>& left, const Panel<Columns>& right) {
    UNROLLED for (int step = 0; step < panel_depth; ++step) {
      const auto down = Down::fetch(left.cells[step], threadIdx.x / 8);
      const auto across = Across::fetch(right.cells[step], threadIdx.x % 8);
      UNROLLED for (int i = 0; i < Down::count; ++i) {
        UNROLLED for (int j = 0; j < Across::count; ++j) {
          sums[i][j] = fma(down[i], across[j], sums[i][j]);
        }
      }
    }
  }

  DEVICE void post(Product<Rows, Columns>& product) const {
    UNROLLED for (int i = 0; i < Down::count; ++i) {
      Real* row = product.cells[Down::item(threadIdx.x / 8, i)];
      UNROLLED for (int j = 0; j < Across::count; ++j) {
        row[Across::item(threadIdx.x % 8, j)] = sums[i][j];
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
// lays a fragment out by a thread's quad, which is four neighbours, and its place in that quad.
template <int Rows, int Columns>
struct TensorCore {
  static constexpr int down = Rows / 4 / 16, across = Columns / 8;

  float sums[down][across][4] = {};

  DEVICE static int quad() { return threadIdx.x % 32 / 4; }
  DEVICE static int place() { return threadIdx.x % 4; }
  DEVICE static int row(int fragment) { return (threadIdx.x / 32 * down + fragment) * 16 + quad(); }

  DEVICE static float rounded(float value) { return round_to_tf32(value); }

  DEVICE void accumulate(const Panel<Rows>& left, const Panel<Columns>& right) {
    UNROLLED for (int first = 0; first < panel_depth; first += 8) {
      const int step = first + place();
      float lefts[down][4], rights[2];
      UNROLLED for (int i = 0; i < down; ++i) {
        UNROLLED for (int n = 0; n < 4; ++n) {
          lefts[i][n] = left.cells[step + n / 2 * 4][row(i) + n % 2 * 8];
        }
      }
      UNROLLED for (int j = 0; j < across; ++j) {
        UNROLLED for (int n = 0; n < 2; ++n) rights[n] = right.cells[step + n * 4][j * 8 + quad()];
        UNROLLED for (int i = 0; i < down; ++i) multiply_fragments(sums[i][j], lefts[i], rights);
      }
    }
  }

  DEVICE void post(Product<Rows, Columns>& product) const {
    UNROLLED for (int i = 0; i < down; ++i) {
      UNROLLED for (int j = 0; j < across; ++j) {
        UNROLLED for (int n = 0; n < 4; ++n) {
          product.cells[row(i) + n / 2 * 8][j * 8 + place() * 2 + n % 2] = sums[i][j][n];
        }
      }
    }
  }
};
