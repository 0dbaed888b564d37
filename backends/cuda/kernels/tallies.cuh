// Running statistics, and how the threads of a block pool theirs.
//
// No atomics are used: the launch's geometry fixes the order of every sum, so results repeat bit
// for bit. Tallies of whole blocks are merged in double.

template <class Precision>
struct Sum {
  Precision total = 0;

  DEVICE void take(Real value) { total += value; }
  template <class Other>
  DEVICE void merge(const Sum<Other>& other) { total += other.total; }
  DEVICE Real sum() const { return total; }
};

template <class Precision>
struct Maximum {
  Real highest = -infinity();

  DEVICE void take(Real value) { highest = ::maximum(highest, value); }
  template <class Other>
  DEVICE void merge(const Maximum<Other>& other) { take(other.highest); }
  DEVICE Real maximum() const { return highest; }
};

// Sums distances from a pivot near the mean, so a large mean costs no precision. The first value
// may be an outlier, so the pivot moves to the mean each time that the count has doubled.
template <class Precision>
struct Moments {
  Precision count = 0, pivot = 0, total = 0, squares = 0;

  DEVICE void take(Real value) {
    if (count == 0) pivot = value;
    const Precision distance = value - pivot;
    count += 1;
    total += distance;
    squares += distance * distance;
    if ((int(count) & (int(count) - 1)) == 0) move_pivot(pivot + total / count);
  }

  DEVICE void move_pivot(Precision place) {
    const Precision shift = pivot - place;
    squares += shift * (2 * total + count * shift);
    total += count * shift;
    pivot = place;
  }

  template <class Other>
  DEVICE void merge(const Moments<Other>& given) {
    Moments other{given.count, given.pivot, given.total, given.squares};
    if (other.count == 0) return;
    if (count == 0) pivot = other.pivot;
    const Precision distances = total + other.total + other.count * (other.pivot - pivot);
    move_pivot(pivot + distances / (count + other.count));
    other.move_pivot(pivot);
    count += other.count;
    total += other.total;
    squares += other.squares;
  }

  DEVICE Real mean() const { return pivot + total / count; }
  DEVICE Real variance() const { return ::maximum((squares - total * total / count) / count, 0); }
};

// The threads of a block that tally the same cells. Both numbers are powers of two.
struct Team {
  int members, spacing;

  DEVICE int member() const { return threadIdx.x / spacing % members; }
  DEVICE int number() const {
    return threadIdx.x / (spacing * members) * spacing + threadIdx.x % spacing;
  }
};

// Shared memory in which each thread can post a vector of any tally.
template <int Threads>
struct alignas(16) Board {
  char bytes[Threads * 64];
};

// Leaves the team's tallies with its member 0. Every thread of the block must call it.
template <class Tally, int Lanes, int Threads>
DEVICE void pool_tallies(Tally (&own)[Lanes], Team team, Board<Threads>& board) {
  static_assert(sizeof own * Threads <= sizeof board);
  auto& posted = reinterpret_cast<Tally(&)[Lanes][Threads]>(board);
  const int member = team.member();
  __syncthreads();  // the board may still be read for what it held before
  for (int half = team.members / 2; half > 0; half /= 2) {
    if (member >= half && member < 2 * half) {
      UNROLLED for (int lane = 0; lane < Lanes; ++lane) posted[lane][threadIdx.x] = own[lane];
    }
    __syncthreads();
    if (member < half) {
      const int partner = threadIdx.x + half * team.spacing;
      UNROLLED for (int lane = 0; lane < Lanes; ++lane) own[lane].merge(posted[lane][partner]);
    }
  }
}
