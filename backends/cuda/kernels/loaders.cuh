// Moves the operands of a matrix product from global to shared memory, a panel at a time.
//
// The matrices are implicit. An entry's coordinates in its tensor are the sum of two parts. One
// follows from `mn`, which is a row of the tile for the left operand and a column for the right,
// and is worked out once. The other follows from the digits of k, which step from panel to panel.
// So the main loop never divides.

// Either part of an offset may overflow in the padding, so narrow ones wrap around.
using Offset = decltype(Index() + 0u);

// Hides how a number was computed. To save a register, the compiler would compute it again in each
// trip of the main loop, divisions and all.
template <class Number>
DEVICE Number opaque(Number number) {
#ifdef __CUDACC__
  if constexpr (sizeof(Number) == 8) asm volatile("" : "+l"(number));
  else asm volatile("" : "+r"(number));
#endif
  return number;
}

template <class Number, int Count>
DEVICE void make_opaque(Number (&numbers)[Count]) {
  UNROLLED for (int i = 0; i < Count; ++i) numbers[i] = opaque(numbers[i]);
}

template <int Rank>
struct Predicated {
  Coords<Rank> coords;
  bool is_inside;
};

// A place in a panel.
struct Position {
  int mn, k;
};

// Counts along K in mixed radix. The first digit is the outermost, and has no radix.
template <int Digits>
struct Counter {
  Index end;  // of the first digit
  Divisor radices[Digits];

  DEVICE Coords<Digits> unravel(Index number) const {
    Coords<Digits> digits;
    UNROLLED for (int i = Digits - 1; i > 0; --i) digits[i] = radices[i].divmod(number);
    digits[0] = number;
    return digits;
  }

  DEVICE void add(Coords<Digits>& digits, Coords<Digits> step) const {
    bool carry = false;
    UNROLLED for (int i = Digits - 1; i > 0; --i) {
      digits[i] += step[i] + carry;
      carry = digits[i] >= radices[i];
      if (carry) digits[i] -= radices[i];
    }
    digits[0] += step[0] + carry;
  }
};

// along_mn(mn) gives the first part, with whether the matrix has that row or column, and
// along_k(digits) the second. is_padding(coords) tests their sum. The part along which vectors run
// must hold the whole coordinate of their axis.
template <int Digits, class AlongMn, class AlongK, class IsPadding>
struct ImplicitMatrix {
  static constexpr int digits = Digits;
  Counter<Digits> counter;
  AlongMn along_mn;
  AlongK along_k;
  IsPadding is_padding;
};

struct NoPadding {
  template <int Rank>
  DEVICE bool operator()(Coords<Rank>) const { return false; }
};

template <int Digits, class AlongMn, class AlongK, class IsPadding = NoPadding>
DEVICE auto implicit_matrix(Counter<Digits> counter, AlongMn along_mn, AlongK along_k,
                            IsPadding is_padding = {}) {
  return ImplicitMatrix<Digits, AlongMn, AlongK, IsPadding>{counter, along_mn, along_k, is_padding};
}

// Neighbouring bfloat16s stay two to a register until they are used. Unpacking them at once would
// wait for their load.
template <int Lanes>
struct Pairs {
  Vector<Lanes / 2, unsigned> words;
  DEVICE BFloat16 operator[](int lane) const {
    return {(unsigned short)(words[lane / 2] >> lane % 2 * 16)};
  }
};

template <int Lanes, int Width>
DEVICE Pairs<Lanes> load_pairs(const BFloat16* first, Index) {
  return {load<Lanes / 2, Width / 2>(reinterpret_cast<const unsigned*>(first))};
}

// One thread's share of each panel of an operand. Vectors and neighbouring threads run along K if
// the operand is K-major, and else along M or N. All of a thread's vectors start at the same place
// along that side, so they have in common the inputs that vary only there, such as a norm's scales.
//
// An operand that needs no prologue is copied asynchronously. Any other passes through registers.
template <class Operand, class Panel, int Threads, class Matrix>
struct TileLoader {
  static constexpr bool is_k_major = Operand::is_k_major;
  static constexpr int lanes = Operand::lanes, rank = Operand::rank;
  static constexpr int inner_threads = (is_k_major ? Panel::depth : Panel::extent) / lanes;
  static constexpr int vectors = Panel::extent * Panel::depth / lanes;
  static constexpr int own_vectors = (vectors + Threads - 1) / Threads;
  static constexpr int own_lines = is_k_major ? own_vectors : 1;
  static constexpr int own_steps = is_k_major ? 1 : own_vectors;

  const Operand& operand;
  const Matrix& matrix;
  const typename Panel::Place place = Panel::place_of(first());
  Predicated<rank> lines[own_lines];  // the thread's rows, or columns
  typename Operand::Offsets line_offsets[own_lines];
  Coords<Matrix::digits> digits[own_steps], panel_digits;
  typename Operand::Inputs inputs[own_vectors] = {}, common = {};
  bool is_inside[own_vectors] = {};

  DEVICE static Position position(int outer, int inner) {
    return is_k_major ? Position{outer, inner} : Position{inner, outer};
  }
  DEVICE static Position first() {
    return position(threadIdx.x / inner_threads, threadIdx.x % inner_threads * lanes);
  }
  // Of the thread's vector i, from its first.
  DEVICE static Position distance(int i) { return position(i * (Threads / inner_threads), 0); }
  DEVICE static bool is_idle() { return vectors < Threads && threadIdx.x >= vectors; }

  DEVICE TileLoader(const Operand& operand, const Matrix& matrix, Index first_k)
      : operand(operand), matrix(matrix), panel_digits(matrix.counter.unravel(Panel::depth)) {
    UNROLLED for (int i = 0; i < own_lines; ++i) {
      lines[i] = matrix.along_mn(first().mn + distance(i).mn);
      line_offsets[i] = operand.offsets(lines[i].coords);
      lines[i].is_inside = opaque(int(lines[i].is_inside));
      make_opaque(lines[i].coords.at);
      make_opaque(line_offsets[i].lanes);
    }
    if (Matrix::digits > 1) make_opaque(panel_digits.at);
    UNROLLED for (int i = 0; i < own_steps; ++i) {
      digits[i] = matrix.counter.unravel(first_k + first().k + distance(i).k);
    }
    if (!is_k_major) read_common(lines[0]);
  }

  DEVICE Predicated<rank> step(int i) {
    return {matrix.along_k(digits[i]), digits[i][0] < matrix.counter.end};
  }

  DEVICE void read_common(Predicated<rank> part) {
    Coords<rank> coords{};
    coords[Operand::axis] = part.is_inside ? part.coords[Operand::axis] : 0;
    common = operand.read_common(coords);
  }

  // Starts the loads of the next panel.
  DEVICE void start(Panel& panel) {
    if (is_idle()) return;
    UNROLLED for (int i = 0; i < own_vectors; ++i) {
      auto line = lines[i % own_lines], along_k = step(i % own_steps);
      auto offsets = operand.offsets(along_k.coords);
      UNROLLED for (int n = 0; n < Operand::count; ++n) {
        offsets[n] += line_offsets[i % own_lines][n];
      }
      Coords<rank> coords;
      UNROLLED for (int n = 0; n < rank; ++n) coords[n] = line.coords[n] + along_k.coords[n];
      is_inside[i] = line.is_inside & along_k.is_inside & !matrix.is_padding(coords);
      if constexpr (Panel::is_copied) {
        panel.copy(place, distance(i), operand.address(offsets), is_inside[i]);
      } else if (is_inside[i]) {
        operand.read_varying(inputs[i], coords, offsets);
      }
    }
  }

  // Applies the prologue to what `start` loaded, and steps on.
  DEVICE void finish(Panel& panel) {
    if (is_idle()) return;
    if constexpr (!Panel::is_copied) {
      if (is_k_major) read_common(step(0));
      UNROLLED for (int i = 0; i < own_vectors; ++i) {
        const auto values = operand.compute(operand.with_common(inputs[i], common));
        panel.put(place, distance(i), values, is_inside[i]);
      }
    }
    UNROLLED for (int i = 0; i < own_steps; ++i) matrix.counter.add(digits[i], panel_digits);
  }

  // Once this thread's copies to the panel have landed, and before other threads read them.
  DEVICE void round_copies(Panel& panel) {
    if constexpr (Panel::is_copied) {
      if (is_idle()) return;
      UNROLLED for (int i = 0; i < own_vectors; ++i) panel.round(place, distance(i));
    }
  }
};
