// The microkernel of a matrix product on tensor cores, in bfloat16 or TF32. Each warp owns a
// rectangle of the tile, and multiplies fragments of 16 x k by k x 8, where k is 32 bytes deep:
//
//   for k in the panel's two halves:
//     load the warp's fragments of both operands         // ldmatrix
//     for (i, j) in its fragments: sums[i][j] += left[i] * right[j]   // mma.sync
//
// PTX lays a fragment out by a thread's quad, which is four neighbouring threads, and its rank in
// it. Cards below compute capability 8.0 multiply the same panels with scalar instructions.

constexpr bool has_tensor_cores = __CUDA_ARCH__ >= 800;

#ifdef __CUDACC__  // any other compiler has to supply these
DEVICE unsigned shared_address(const void* place) { return __cvta_generic_to_shared(place); }

// Writes zeros, and reads nothing, unless `is_inside`.
template <int Bytes>
DEVICE void copy_async(void* destination, const void* source, bool is_inside) {
  const unsigned address = shared_address(destination), read_bytes = is_inside ? Bytes : 0;
  if constexpr (Bytes == 16) {  // only this size may bypass the L1 cache
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :: "r"(address), "l"(source), "r"(read_bytes) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;"
                 :: "r"(address), "l"(source), "n"(Bytes), "r"(read_bytes) : "memory");
  }
}

DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all of this thread's groups of copies but the latest Pending.
template <int Pending>
DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" :: "n"(Pending) : "memory");
}

// Each eight threads name the rows of one 8 x 8 matrix of 16-bit elements.
template <bool Transposed>
DEVICE void load_matrices(unsigned (&words)[4], const void* row) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row)) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(row)) : "memory");
  }
}

#define MULTIPLY(instruction)                                                                \
  asm volatile(instruction " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                  \
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]),      \
                 "r"(right[1]))

DEVICE void multiply_bfloat16(float (&sums)[4], const unsigned* left, const unsigned* right) {
  MULTIPLY("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32");
}

DEVICE void multiply_tf32(float (&sums)[4], const unsigned* left, const unsigned* right) {
  MULTIPLY("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32");
}

DEVICE unsigned float_to_tf32(float value) {
  unsigned bits;
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return bits;
}

DEVICE unsigned rectified_bfloat16s(float low, float high) {
  unsigned bits;
  asm("cvt.rn.relu.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}
#endif

// To nearest even on every card, although 8.x has an instruction only for ties away from zero.
DEVICE unsigned round_to_tf32(float value) {
  if constexpr (__CUDA_ARCH__ >= 900) return float_to_tf32(value);
  const unsigned bits = __float_as_uint(value);
  return (value != value ? 0x7fffffff : bits + 0xfff + (bits >> 13 & 1)) & ~0x1fffu;
}

// Depth steps of one operand, in rows that run the way its vectors do. The pieces of a row are
// permuted by the row's number, so that the rows which a warp reads together share no bank.
template <class Operand, class Element, int Extent, int Depth>
struct alignas(128) SwizzledPanel {
  static constexpr int extent = Extent, depth = Depth, lanes = Operand::lanes;
  static constexpr bool is_k_major = Operand::is_k_major, is_tf32 = sizeof(Element) == 4;
  static constexpr bool is_copied = has_tensor_cores && Operand::copy_bytes > 0;
  // ldmatrix transposes only 16-bit elements. Without it a warp reads 32 bytes of each of 4 rows.
  static constexpr bool takes_matrices = is_k_major || !is_tf32;

  unsigned char bytes[Extent * Depth * sizeof(Element)];

  DEVICE static unsigned offset(Position at) {
    constexpr unsigned row_bytes = (is_k_major ? Depth : Extent) * sizeof(Element);
    constexpr unsigned piece_bytes = takes_matrices ? 16 : 32;
    constexpr unsigned span_bytes = row_bytes < 128 ? row_bytes : 128;  // the banks span 128
    const unsigned row = is_k_major ? at.mn : at.k, column = is_k_major ? at.k : at.mn;
    const unsigned swizzle = row / (128 / span_bytes) * piece_bytes % span_bytes;
    return row * row_bytes + (column * unsigned(sizeof(Element)) ^ swizzle);
  }

  using Place = unsigned;
  DEVICE static Place place_of(Position own) { return opaque(offset(own)); }

  // The two positions that this adds must have no bit in common. Only the swizzled bits of a
  // constant `fixed` cost a register, since an instruction adds the others to its address.
  DEVICE unsigned char* address(Place own, Position fixed) {
    constexpr unsigned swizzled = 0x70;
    return &bytes[own ^ (offset(fixed) & swizzled)] + (offset(fixed) & ~swizzled);
  }

  DEVICE void copy(Place own, Position fixed, const Element* source, bool is_inside) {
    constexpr int width = Operand::copy_bytes / sizeof(Element);
    UNROLLED for (int lane = 0; lane < lanes; lane += width) {
      copy_async<Operand::copy_bytes>(address(own, fixed) + lane * sizeof(Element), source + lane,
                                      is_inside);
    }
  }

  // Rounds a vector that this thread has copied, since mma.sync would truncate it.
  DEVICE void round(Place own, Position fixed) {
    if constexpr (is_tf32) {
      unsigned* first = reinterpret_cast<unsigned*>(address(own, fixed));
      auto words = load<lanes>(first);
      UNROLLED for (int i = 0; i < lanes; ++i) words[i] = round_to_tf32(__int_as_float(words[i]));
      store(words, first);
    }
  }

  // The conversion applies the ReLU that ends a prologue, at no cost.
  DEVICE static unsigned encode_pair(float first, float second) {
    if constexpr (!Operand::leaves_relu) return BFloat16::encode_pair(first, second);
    else if constexpr (has_tensor_cores) return rectified_bfloat16s(first, second);
    else return BFloat16::encode_pair(maximum(first, 0), maximum(second, 0));
  }

  DEVICE void put(Place own, Position fixed, Vector<lanes> values, bool is_inside) {
    if constexpr (lanes * sizeof(Element) < 4) {
      const unsigned short bits = is_inside ? encode_pair(values[0], 0) : 0;
      reinterpret_cast<Element*>(address(own, fixed))->bits = bits;
    } else {
      constexpr int count = lanes * sizeof(Element) / 4;
      Vector<count, unsigned> words;
      UNROLLED for (int i = 0; i < count; ++i) {
        if constexpr (is_tf32) words[i] = round_to_tf32(values[i]);
        else words[i] = encode_pair(values[2 * i], values[2 * i + 1]);
      }
      unsigned* first = reinterpret_cast<unsigned*>(address(own, fixed));
      store(words, first);
      if (!is_inside) store(Vector<count, unsigned>{}, first);  // one instruction for all its words
    }
  }

  DEVICE float element(Position at) {
    return convert<float>(*reinterpret_cast<Element*>(&bytes[offset(at)]));
  }

  // A warp loads 16 rows or columns by half the depth, as four quarters. Those are one left
  // fragment, which takes them along M first, or two right ones, which take them along K first.
  DEVICE static Position corner(int quarter, bool is_left) {
    const int first = quarter % 2, second = quarter / 2;
    return {(is_left ? first : second) * 8, (is_left ? second : first) * (Depth / 4)};
  }

  // Where this thread reads, if its warp's rows or columns start at warp_mn.
  DEVICE static Place fragment_place(int warp_mn, bool is_left) {
    const int thread = threadIdx.x % 32;
    if (!takes_matrices) return place_of({warp_mn + thread / 4, thread % 4});
    Position own = corner(thread / 8, is_left);
    (is_k_major ? own.mn : own.k) += thread % 8;
    return place_of({warp_mn + own.mn, own.k});
  }

  DEVICE void load_fragments(unsigned (&words)[4], Place own, Position fixed, bool is_left) {
    if constexpr (takes_matrices) {
      load_matrices<!is_k_major>(words, address(own, fixed));
    } else {
      UNROLLED for (int i = 0; i < 4; ++i) {
        const Position start = corner(i, is_left), quarter{fixed.mn + start.mn, fixed.k + start.k};
        words[i] = *reinterpret_cast<unsigned*>(address(own, quarter));
      }
    }
  }
};

// The height of a warp's rectangle. The squarest one loads the fewest fragments.
constexpr int warp_rows(int rows, int columns, int warps) {
  return warps == 1        ? rows
         : rows >= columns ? warp_rows(rows / 2, columns, warps / 2)
                           : warp_rows(rows, columns / 2, warps / 2);
}

template <class Params, class Element>
struct WarpMma {
  static constexpr int stages = 3, tile_k = Params::tile_k, warps = Params::threads / 32;
  static constexpr int rows = warp_rows(Params::tile_m, Params::tile_n, warps);
  static constexpr int warps_m = Params::tile_m / rows, columns = Params::tile_n * warps_m / warps;
  static constexpr int fragments_m = rows / 16, fragments_n = columns / 8;
  static_assert(rows >= 16 && columns >= 16 && tile_k * sizeof(Element) == 64);

  using Left = SwizzledPanel<typename Params::Left, Element, Params::tile_m, tile_k>;
  using Right = SwizzledPanel<typename Params::Right, Element, Params::tile_n, tile_k>;

  const unsigned left_place = Left::fragment_place(first_row(), true);
  const unsigned right_place = Right::fragment_place(first_column(), false);
  float sums[fragments_m][fragments_n][4] = {};

  DEVICE static int first_row() { return threadIdx.x / 32 % warps_m * rows; }
  DEVICE static int first_column() { return threadIdx.x / 32 / warps_m * columns; }
  // Of sums[i][j][n], in the tile.
  DEVICE static int row(int i, int n) {
    return first_row() + threadIdx.x % 32 / 4 + i * 16 + n / 2 * 8;
  }
  DEVICE static int column(int j, int n) {
    return first_column() + threadIdx.x % 4 * 2 + j * 8 + n % 2;
  }

  DEVICE static void commit() {
    if constexpr (has_tensor_cores) commit_copies();
  }
  DEVICE static void wait() {
    if constexpr (has_tensor_cores) wait_for_copies<stages - 2>();
  }

  DEVICE void accumulate(Left& left, Right& right) {
    if constexpr (has_tensor_cores) {
      UNROLLED for (int k = 0; k < tile_k; k += tile_k / 2) multiply_fragments(left, right, k);
    } else {
      _Pragma("unroll 1") for (int k = 0; k < tile_k; ++k) multiply_elements(left, right, k);
    }
  }

  DEVICE void multiply_fragments(Left& left, Right& right, int k) {
    unsigned lefts[fragments_m][4], rights[fragments_n / 2][4];
    UNROLLED for (int i = 0; i < fragments_m; ++i) {
      left.load_fragments(lefts[i], left_place, {i * 16, k}, true);
    }
    UNROLLED for (int j = 0; j < fragments_n / 2; ++j) {
      right.load_fragments(rights[j], right_place, {j * 16, k}, false);
    }
    UNROLLED for (int j = 0; j < fragments_n; ++j) {
      UNROLLED for (int i = 0; i < fragments_m; ++i) {
        const unsigned* fragment = &rights[j / 2][j % 2 * 2];
        if constexpr (Left::is_tf32) multiply_tf32(sums[i][j], lefts[i], fragment);
        else multiply_bfloat16(sums[i][j], lefts[i], fragment);
      }
    }
  }

  DEVICE void multiply_elements(Left& left, Right& right, int k) {
    UNROLLED for (int i = 0; i < fragments_m; ++i) {
      UNROLLED for (int j = 0; j < fragments_n; ++j) {
        UNROLLED for (int n = 0; n < 4; ++n) {
          float& sum = sums[i][j][n];
          sum = fma(left.element({row(i, n), k}), right.element({column(j, n), k}), sum);
        }
      }
    }
  }

  // Stores the rows that belong to this part of the tile.
  template <class Result>
  DEVICE void store_shared(Result& result, int first_m) const {
    if (!is_within(first_row() - first_m, Result::rows)) return;
    UNROLLED for (int i = 0; i < fragments_m; ++i) {
      UNROLLED for (int j = 0; j < fragments_n; ++j) {
        UNROLLED for (int n = 0; n < 4; n += 2) {
          const Vector<2> pair{sums[i][j][n], sums[i][j][n + 1]};
          store(pair, &result.elements[row(i, n) - first_m][column(j, n)]);
        }
      }
    }
  }
};

template <class Params>
using Bfloat16Mma = WarpMma<Params, BFloat16>;
template <class Params>
using Tf32Mma = WarpMma<Params, float>;
