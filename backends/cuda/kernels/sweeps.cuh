// The kernel that gives every cell of an epilogue the value that a core works out for it alone.
//
// A team of threads takes one vector of kept cells at a time, and shares out the reduced axes
// among its members and among the blocks along y. With nothing to reduce, a team is one thread.

template <class Job, class Core>
struct Sweep {
  using Shared = Board<Job::threads>;

  DEVICE static void run(const Job& job, Shared& board) {
    const Team team = Job::reduces ? Team{int(job.members), int(job.spacing)} : Team{1, 1};
    const Index teams = Job::threads / team.members;
    const Index kept_count = job.kept_count, reduced_count = Job::reduces ? job.reduced_count : 1;
    const Index first_reduced = Job::reduces ? Index(blockIdx.y) * team.members + team.member() : 0;

    for (Index first = blockIdx.x * teams; first < kept_count; first += gridDim.x * teams) {
      const Index kept = first + team.number();
      typename Job::Epilogue::Tallies tallies;
      for (Index reduced = first_reduced; kept < kept_count && reduced < reduced_count;
           reduced += gridDim.y * team.members) {
        const auto cell = job.cell(kept, reduced);
        job.epilogue.write(cell, job.epilogue.read(cell), Core::value(job, cell), tallies);
      }
      job.epilogue.pool(tallies, team, board);
      if (kept < kept_count && team.member() == 0) {
        job.epilogue.finish(job.cell(kept, 0), blockIdx.y, tallies);
      }
    }
  }
};

// For an epilogue that needs only its own operands.
struct Plain {
  template <class Job, int Rank>
  DEVICE static Vector<Job::lanes> value(const Job&, Cell<Rank>) { return {}; }
};

// Completes a convolution whose sums were made in parts.
struct AddParts {
  template <class Job>
  DEVICE static Vector<Job::lanes> value(const Job& job, Cell<4> cell) {
    Vector<Job::lanes> total{};
#pragma unroll 4  // left alone, the compiler unrolls until few warps fit a multiprocessor
    for (Index part = 0; part < job.part_count; ++part) {
      const auto term = evaluate(job.parts, Cell<5>{cell[0], cell[1], cell[2], cell[3], part});
      UNROLLED for (int lane = 0; lane < Job::lanes; ++lane) total[lane] += term[lane];
    }
    return total;
  }
};
