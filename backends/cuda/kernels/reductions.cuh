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

  DEVICE void add(Real value) {
    if (count == 0) pivot = value;
    const Precision distance = value - pivot;
    count += 1;
    total += distance;
    squares += distance * distance;
    if ((int(count) & (int(count) - 1)) == 0) move_pivot(pivot + total / count);
  }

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
  static_assert(sizeof own * Threads <= sizeof storage);
  auto& staged = reinterpret_cast<Accumulator(&)[Lanes][Threads]>(storage);
  const int rank = group.rank();
  __syncthreads();  // other threads may still be reading what the storage held before
  for (int half = group.size / 2; half > 0; half /= 2) {
    if (rank >= half && rank < 2 * half) {
      UNROLLED for (int lane = 0; lane < Lanes; ++lane) staged[lane][threadIdx.x] = own[lane];
    }
    __syncthreads();
    if (rank < half) {
      const int partner = threadIdx.x + half * group.stride;
      UNROLLED for (int lane = 0; lane < Lanes; ++lane) own[lane].merge(staged[lane][partner]);
    }
  }
}
