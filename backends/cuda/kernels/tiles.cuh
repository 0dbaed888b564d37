// One tile of a matrix product whose operands are gathered and computed as they are loaded.
//
// An operand is a matrix of items by depth: the left one's items are the tile's rows, and the
// right one's its columns. A function locates each entry in a source.

// Outside the operand, the entry is 0 and `cell` is any that is safe to read. Reading it anyway
// keeps branches out of the loads, so that all of a thread's are in flight at once.
template <int Rank>
struct Entry {
  Cell<Rank> cell;
  bool is_inside;
};

// Carries a thread's share of a panel in registers, while the panel before it is multiplied.
template <class Prologue, int Items, int Threads>
struct Carrier {
  static constexpr int lanes = Prologue::lanes;
  static constexpr int width = (Prologue::is_along_depth ? panel_depth : Items) / lanes;
  static constexpr int vectors = Items * panel_depth / lanes;
  static constexpr int count = (vectors + Threads - 1) / Threads;

  typename Prologue::Inputs inputs[count];
  bool is_inside[count];

  // Calls visit(the vector's number within the thread, its first item, its first step).
  template <class Visit>
  DEVICE static void for_each_vector(Visit visit) {
    if (vectors < Threads && threadIdx.x >= vectors) return;
    UNROLLED for (int own = 0; own < count; ++own) {
      const int inner = threadIdx.x % width * lanes;
      const int outer = threadIdx.x / width + own * (Threads / width);
      Prologue::is_along_depth ? visit(own, outer, inner) : visit(own, inner, outer);
    }
  }

  template <class Locate>
  DEVICE void fetch(const Prologue& source, Locate locate, Index panel) {
    for_each_vector([&](int own, int item, int step) {
      const auto entry = locate(item, panel * panel_depth + step);
      inputs[own] = source.read(entry.cell);
      is_inside[own] = entry.is_inside;
    });
  }

  // Both operands shuffle their steps alike, which spares lanes along the depth a bank conflict.
  DEVICE static int shuffled(int step) { return step % 4 * 4 + step / 4; }

  template <class Core>
  DEVICE void deliver(const Prologue& source, Panel<Items>& panel) const {
    for_each_vector([&](int own, int item, int step) {
      auto values = source.compute(inputs[own]);
      UNROLLED for (int lane = 0; lane < lanes; ++lane) {
        values[lane] = is_inside[own] ? Core::rounded(values[lane]) : 0;
        if (Prologue::is_along_depth) panel.cells[shuffled(step + lane)][item] = values[lane];
      }
      if (!Prologue::is_along_depth) store(values, &panel.cells[shuffled(step)][item]);
    });
  }
};

template <class Job, template <int, int> class Core>
struct Tile {
  static constexpr int rows = Job::rows, columns = Job::columns, threads = Job::threads;

  union Shared {
    struct {
      Panel<rows> left;
      Panel<columns> right;
    } panels[2];
    Product<rows, columns> product;
    Board<threads> board;
  };

  // Leaves in shared.product the sums over one of job.part_count equal shares of the depth.
  template <class LocateLeft, class LocateRight>
  DEVICE static void multiply(const Job& job, LocateLeft locate_left, LocateRight locate_right,
                              Index depth, Index part, Shared& shared) {
    const Index panels = (depth + panel_depth - 1) / panel_depth;
    const Index share = job.part_count.quotient(panels + job.part_count - 1);
    const Index first = part * share, end = first + share < panels ? first + share : panels;

    using Sums = Core<rows, columns>;
    Sums sums;
    Carrier<typename Job::Left, rows, threads> left;
    Carrier<typename Job::Right, columns, threads> right;
    for (Index panel = first; panel <= end; ++panel) {
      auto &filling = shared.panels[panel & 1], &ready = shared.panels[~panel & 1];
      if (panel < end) {
        left.fetch(job.left, locate_left, panel);
        right.fetch(job.right, locate_right, panel);
      }
      if (panel > first) sums.accumulate(ready.left, ready.right);
      if (panel < end) {
        left.template deliver<Sums>(job.left, filling.left);
        right.template deliver<Sums>(job.right, filling.right);
      }
      __syncthreads();  // the panels change roles
    }
    sums.post(shared.product);
    __syncthreads();  // the product is read by other threads than made it
  }
};
