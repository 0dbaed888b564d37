// Accumulators for reductions, and the block reduce that merges those of several threads.
//
// No atomics are used: the launch's geometry fixes the order of every sum, so results repeat bit
// for bit. Precision is Real within a block, and double where the results of blocks are merged.

template <class Precision>
struct Sum {
  Precision total = 0;

  DEVICE void add(Real value) { total += value; }
  template <class Other>
  DEVICE void merge(const Sum<Other>& other) { total += other.total; }
  DEVICE Real sum() const { return total; }
};

template <class Precision>
struct Maximum {
  Real highest = -infinity();

  DEVICE void add(Real value) { highest = ::maximum(highest, value); }
  template <class Other>
  DEVICE void merge(const Maximum<Other>& other) { add(other.highest); }
  DEVICE Real maximum() const { return highest; }
};

// The mean and the variance.
//
// Sums distances from a pivot near the mean, so a large mean costs no precision. The first value
// may be an outlier, so the pivot moves to the mean each time that the count has doubled.
template <class Precision>
struct Moments {
  Precision count = 0, pivot = 0, total = 0, squares = 0;

  DEVICE void move_pivot(Precision new_pivot) {
    const Precision shift = pivot - new_pivot;
    squares += shift * (2 * total + count * shift);
    total += count * shift;
    pivot = new_pivot;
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

// Adds each lane of a vector to its own accumulator.
template <class Accumulator, int Lanes>
DEVICE void add_each(Accumulator (&own)[Lanes], Vector<Lanes> values) {
  UNROLLED for (int lane = 0; lane < Lanes; ++lane) own[lane].add(values[lane]);
}

// The lanes count alike, so they share one register and one branch.
template <int Lanes>
DEVICE void add_each(Moments<Real> (&own)[Lanes], Vector<Lanes> values) {
  const Real count = own[0].count + 1;
  UNROLLED for (int lane = 0; lane < Lanes; ++lane) {
    if (count == 1) own[lane].pivot = values[lane];
    const Real distance = values[lane] - own[lane].pivot;
    own[lane].count = count;
    own[lane].total += distance;
    own[lane].squares += distance * distance;
  }
  if (int(count) & (int(count) - 1)) return;
  const Real reciprocal = 1 / count;  // exact, for a power of two
  UNROLLED for (int lane = 0; lane < Lanes; ++lane) {
    own[lane].move_pivot(own[lane].pivot + own[lane].total * reciprocal);
  }
}

// The threads of a block that reduce into the same outputs: `size` of them, `stride` apart. Both
// numbers are powers of two.
struct ThreadGroup {
  int size, stride;

  // Of this thread within its group.
  DEVICE int rank() const { return threadIdx.x / stride % size; }
  // Of this thread's group within the block.
  DEVICE int index() const { return threadIdx.x / (stride * size) * stride + threadIdx.x % stride; }
};

// Shared memory in which each thread can stage a vector of any accumulator.
template <int Threads>
struct alignas(16) ReduceStorage {
  char bytes[Threads * 64];
};

// A tree reduction that leaves each group's result with its thread of rank 0. Every thread of the
// block must call it.
template <class Accumulator, int Lanes, int Threads>
DEVICE void block_reduce_each(Accumulator (&own)[Lanes], ThreadGroup group,
                              ReduceStorage<Threads>& storage) {
  // Where the storage is too small for a whole vector, it takes half at a time.
  constexpr int at_once = sizeof own * Threads <= sizeof storage ? Lanes : Lanes / 2;
  static_assert(sizeof own[0] * at_once * Threads <= sizeof storage);
  auto& staged = reinterpret_cast<Accumulator(&)[at_once][Threads]>(storage);
  const int rank = group.rank();
  UNROLLED for (int first = 0; first < Lanes; first += at_once) {
    __syncthreads();  // other threads may still be reading what the storage held before
    for (int half = group.size / 2; half > 0; half /= 2) {
      if (rank >= half && rank < 2 * half) {
        UNROLLED for (int i = 0; i < at_once; ++i) staged[i][threadIdx.x] = own[first + i];
      }
      __syncthreads();
      if (rank < half) {
        const int partner = threadIdx.x + half * group.stride;
        UNROLLED for (int i = 0; i < at_once; ++i) own[first + i].merge(staged[i][partner]);
      }
    }
  }
}
