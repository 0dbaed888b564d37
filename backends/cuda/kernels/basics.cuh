// What every kernel uses. The generated text before this defines Real, the type of a cell, and
// Index, an integer that is wide enough for every number in the launch.

#define DEVICE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")

// This spares each thread a copy of the job, on the cards that have it.
#if __CUDA_ARCH__ >= 700
#define IN_PLACE __grid_constant__
#else
#define IN_PLACE
#endif

// The members of a job. Each fills whole 64-bit words, so that Python can pack them end to end.

struct Word {
  long long bits;
  DEVICE operator Index() const { return Index(bits); }
};

// A graph freezes a kernel's arguments, so what differs from run to run lies in device memory.
struct SymbolicSize {
  const long long* place;
  DEVICE operator Index() const { return Index(*place); }
};

struct alignas(8) Number {
  Real value;
};

// The GPU has no integer division, so this multiplies by a reciprocal that is exact below 2^31.
struct Divisor {
  Word value;
  unsigned reciprocal, shift;

  DEVICE operator Index() const { return value; }

  DEVICE Index quotient(Index dividend) const {
    if constexpr (sizeof(Index) == 8) return dividend / value;
    else return Index((unsigned long long)unsigned(dividend) * reciprocal >> shift);
  }

  // Takes the last digit off a number that is written in mixed bases.
  DEVICE Index take(Index& number) const {
    const Index whole = number;
    number = quotient(whole);
    return whole - number * value;
  }
};

template <int Rank>
struct Cell {
  Index at[Rank];
  DEVICE Index& operator[](int axis) { return at[axis]; }
};

// Neighbouring cells along one axis, which one thread handles together.
template <int Lanes>
struct Vector {
  Real lanes[Lanes];
  DEVICE Real& operator[](int lane) { return lanes[lane]; }
  DEVICE Real operator[](int lane) const { return lanes[lane]; }
};

template <int Lanes>
struct alignas(Lanes * sizeof(Real)) Aligned : Vector<Lanes> {};

// Each access moves Run cells. More than 1 needs a stride of 1 and an address aligned to match.
template <int Lanes, int Run = Lanes>
DEVICE Vector<Lanes> load(const Real* first, Index stride = 1) {
  Vector<Lanes> vector;
  UNROLLED for (int start = 0; start < Lanes; start += Run) {
    const Aligned<Run> run = *reinterpret_cast<const Aligned<Run>*>(first + start * stride);
    UNROLLED for (int lane = 0; lane < Run; ++lane) vector[start + lane] = run[lane];
  }
  return vector;
}

template <int Lanes, int Run = Lanes>
DEVICE void store(const Vector<Lanes>& vector, Real* first, Index stride = 1) {
  UNROLLED for (int start = 0; start < Lanes; start += Run) {
    Aligned<Run> run;
    UNROLLED for (int lane = 0; lane < Run; ++lane) run[lane] = vector[start + lane];
    *reinterpret_cast<Aligned<Run>*>(first + start * stride) = run;
  }
}

template <class Prologue, int Rank>
DEVICE auto evaluate(const Prologue& source, Cell<Rank> cell) {
  return source.compute(source.read(cell));
}

DEVICE Real infinity() { return __int_as_float(0x7f800000); }

DEVICE bool is_within(Index position, Index size) { return position >= 0 && position < size; }

// Unlike fmax and fmin, these two keep a NaN.
DEVICE Real maximum(Real left, Real right) { return left > right || left != left ? left : right; }
DEVICE Real minimum(Real left, Real right) { return left < right || left != left ? left : right; }

// Whether a search for the first maximum moves on to `value`. NaN counts as the highest.
DEVICE bool beats(Real value, Real best) { return best == best && !(value <= best); }
