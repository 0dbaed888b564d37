// What every kernel uses. The generated text before this file defines Real, the type that the
// kernel computes in, and Index, an integer that is wide enough for every size and offset in the
// launch. The generated text after the templates defines Params, the kernel's only argument.

#define DEVICE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

// This spares each thread a copy of Params, on the cards that have it.
#if __CUDA_ARCH__ >= 700
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif

// The types of Params' members. Each fills whole 64-bit words, so Python packs them end to end.

struct Integer {
  long long bits;
  DEVICE operator Index() const { return Index(bits); }
};

// A CUDA graph freezes its kernels' arguments, so a size that varies lies in device memory.
struct SymbolicSize {
  const long long* address;
  DEVICE operator Index() const { return Index(*address); }
};

struct alignas(8) Scalar {
  Real value;
};

// The GPU has no integer division, so this multiplies by a reciprocal that is exact below 2^31.
struct Divisor {
  Integer value;
  unsigned reciprocal, shift;

  DEVICE operator Index() const { return value; }

  DEVICE Index quotient(Index dividend) const {
    if constexpr (sizeof(Index) == 8) return dividend / value;
    else return Index((unsigned long long)unsigned(dividend) * reciprocal >> shift);
  }

  // Returns the remainder and leaves the quotient in `number`. Successive calls unravel a linear
  // index into coordinates, innermost first.
  DEVICE Index divmod(Index& number) const {
    const Index dividend = number;
    number = quotient(dividend);
    return dividend - number * value;
  }
};

// The coordinates of one element of a tensor.
template <int Rank>
struct Coords {
  Index at[Rank];
  DEVICE Index& operator[](int axis) { return at[axis]; }
};

// Neighbouring elements along one axis, which one thread handles together. A lane is one element
// of such a vector, and never a thread of a warp.
template <int Lanes, class Element = Real>
struct Vector {
  Element lanes[Lanes];
  DEVICE Element& operator[](int lane) { return lanes[lane]; }
  DEVICE Element operator[](int lane) const { return lanes[lane]; }
};

template <int Lanes, class Element>
struct alignas(Lanes * sizeof(Element)) Aligned : Vector<Lanes, Element> {};

// Each access moves Width elements. More than 1 needs a stride of 1 and an aligned address.
template <int Lanes, int Width = Lanes, class Element>
DEVICE Vector<Lanes, Element> load(const Element* first, Index stride = 1) {
  using Chunk = Aligned<Width, Element>;
  Vector<Lanes, Element> vector;
  UNROLLED for (int start = 0; start < Lanes; start += Width) {
    const Chunk chunk = *reinterpret_cast<const Chunk*>(first + start * stride);
    UNROLLED for (int lane = 0; lane < Width; ++lane) vector[start + lane] = chunk[lane];
  }
  return vector;
}

template <int Lanes, int Width = Lanes, class Element>
DEVICE void store(const Vector<Lanes, Element>& vector, Element* first, Index stride = 1) {
  using Chunk = Aligned<Width, Element>;
  UNROLLED for (int start = 0; start < Lanes; start += Width) {
    Chunk chunk;
    UNROLLED for (int lane = 0; lane < Width; ++lane) chunk[lane] = vector[start + lane];
    *reinterpret_cast<Chunk*>(first + start * stride) = chunk;
  }
}

// A prologue is a generated struct that stands for an input tensor: `read` loads the operands of
// one vector, and `compute` applies the fused elementwise formula to them.
template <class Prologue, int Rank>
DEVICE auto evaluate(const Prologue& prologue, Coords<Rank> coords) {
  return prologue.compute(prologue.read(coords));
}

// Calls visit(number) for this thread's share of [0, count).
template <class Params, class Visit>
DEVICE void grid_stride_loop(Index count, Visit visit) {
  for (Index number = blockIdx.x * Params::threads + threadIdx.x; number < count;
       number += gridDim.x * Params::threads) {
    visit(number);
  }
}

DEVICE Real infinity() { return __int_as_float(0x7f800000); }

// As unsigned, a negative position is too large, so one comparison tests both ends.
DEVICE bool is_within(Index position, Index size) {
  if constexpr (sizeof(Index) == 8) return (unsigned long long)position < (unsigned long long)size;
  else return unsigned(position) < unsigned(size);
}

#ifdef __CUDACC__  // any other compiler has to supply these
DEVICE float max_or_nan(float left, float right) {
  float result;
  asm("max.ftz.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(left), "f"(right));
  return result;
}

DEVICE float min_or_nan(float left, float right) {
  float result;
  asm("min.ftz.NaN.f32 %0, %1, %2;" : "=f"(result) : "f"(left), "f"(right));
  return result;
}
#endif

// Unlike fmax and fmin, these two keep a NaN.
constexpr bool has_max_or_nan = __CUDA_ARCH__ >= 800 && sizeof(Real) == 4;

DEVICE Real maximum(Real left, Real right) {
  if constexpr (has_max_or_nan) return max_or_nan(left, right);
  return left > right || left != left ? left : right;
}

DEVICE Real minimum(Real left, Real right) {
  if constexpr (has_max_or_nan) return min_or_nan(left, right);
  return left < right || left != left ? left : right;
}

// Whether a search for the first maximum moves on to `value`. NaN counts as the highest.
DEVICE bool is_new_maximum(Real value, Real best) { return best == best && !(value <= best); }
