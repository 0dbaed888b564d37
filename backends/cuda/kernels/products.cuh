// Convolution and its two gradients as implicit matrix products, a tile to each block.

// The rows are pixels of the result, the columns its channels, and the depth is the taps times the
// source's channels. The left operand is the source, and the right one the weight, with the axes
// (group, result's channel, source's channel, tap row, tap column).
//
// Transposed, a block takes pixels of one phase of the stride, since those use the same taps.
template <class Job, template <int, int> class Core>
struct Convolve : Tile<Job, Core> {
  using Base = Tile<Job, Core>;
  using typename Base::Shared;
  static constexpr int lanes = Job::Epilogue::lanes, teams = Job::columns / lanes;
  static constexpr int members = Job::threads / teams;
  // Loads cannot be moved past stores that they may overlap, so several rows are read at once.
  static constexpr int rows_at_once = Job::rows / members < 4 ? Job::rows / members : 4;

  DEVICE static void run(const Job& job, Shared& shared) {
    Index number = blockIdx.x;
    const Index first_column = job.column_tiles.take(number) * Job::columns;
    const Index group = job.groups.take(number), part = job.part_count.take(number);
    const Index pixel_tile = number;
    const Index phase_across = job.phases_across.take(number);
    const Index phase_down = job.phases_down.take(number);
    const Index first_pixel = number * Job::rows, pixels = job.pixels;

    const Walk down = walk(job.down, phase_down), across = walk(job.across, phase_across);
    const Index depth = down.count * across.count * job.source_channels;

    // Counts rows and columns within the phase.
    auto pixel_at = [&](int row) {
      Index pixel = first_pixel + row;
      const Index x = job.pixels_across.take(pixel), y = job.pixels_down.take(pixel);
      return Cell<3>{pixel, y, x};
    };
    auto step_at = [&](Index step) {
      const Index channel = job.source_channels.take(step);
      return Cell<3>{channel, step / across.count, step % across.count};
    };
    auto locate_source = [&](int row, Index step) -> Entry<4> {
      const auto [image, y, x] = pixel_at(row).at;
      const auto [channel, i, j] = step_at(step).at;
      const Index source_y = down.source(i) + y * job.source_step_down;
      const Index source_x = across.source(j) + x * job.source_step_across;
      const bool is_inside = first_pixel + row < pixels && step < depth &&
                             is_within(source_y, job.down.source_size) &&
                             is_within(source_x, job.across.source_size);
      return {{is_inside ? image : 0, group * job.source_channels + channel,
               is_inside ? source_y : 0, is_inside ? source_x : 0},
              is_inside};
    };
    auto locate_weight = [&](int column, Index step) -> Entry<5> {
      const bool is_inside = first_column + column < job.channels && step < depth;
      const auto [channel, i, j] = step_at(step < depth ? step : 0).at;
      return {{group, is_inside ? first_column + column : 0, channel, down.tap(i), across.tap(j)},
              is_inside};
    };

    const Team team{members, teams};
    const int column = team.number() * lanes;
    const bool has_channel = first_column + column < job.channels;
    const Index channel = group * job.channels + (has_channel ? first_column + column : 0);
    auto locate_result = [&](int row) -> Entry<5> {
      const auto [image, phase_y, phase_x] = pixel_at(row).at;
      const Index y = phase_y * job.phases_down + phase_down;
      const Index x = phase_x * job.phases_across + phase_across;
      const bool is_inside =
          has_channel && first_pixel + row < pixels && y < job.height && x < job.width;
      return {{image, channel, y, x, part}, is_inside};
    };

    // The grid is that of the largest batch. A block past the end has only empty tallies to give.
    typename Job::Epilogue::Tallies tallies;
    if (first_pixel < pixels) {
      Base::multiply(job, locate_source, locate_weight, depth, part, shared);
      for (int first = team.member(); first < Job::rows; first += rows_at_once * members) {
        Entry<5> results[rows_at_once];
        typename Job::Epilogue::Inputs inputs[rows_at_once];
        UNROLLED for (int n = 0; n < rows_at_once; ++n) {
          results[n] = locate_result(first + n * members);
          if (results[n].is_inside) inputs[n] = job.epilogue.read(results[n].cell);
        }
        UNROLLED for (int n = 0; n < rows_at_once; ++n) {
          const auto sums = load<lanes>(&shared.product.cells[first + n * members][column]);
          if (results[n].is_inside) job.epilogue.write(results[n].cell, inputs[n], sums, tallies);
        }
      }
      job.epilogue.pool(tallies, team, shared.board);
    }
    if (has_channel && team.member() == 0) {
      job.epilogue.finish(Cell<5>{0, channel, 0, 0, 0}, pixel_tile, tallies);
    }
  }
};

// The weight's gradient. The rows are the taps times the data's channels, the columns are the
// filters, and the depth is the pixels. The left operand is the data, the right one the gradient.
template <class Job, template <int, int> class Core>
struct WeightGradient : Tile<Job, Core> {
  using Base = Tile<Job, Core>;
  using typename Base::Shared;

  DEVICE static void run(const Job& job, Shared& shared) {
    Index part = blockIdx.x;
    const Index first_row = job.row_tiles.take(part) * Job::rows;
    const Index first_column = job.column_tiles.take(part) * Job::columns;
    const Index group = job.groups.take(part), pixels = job.pixels;

    auto weight_at = [&](int row) {
      Index tap = first_row + row;
      const Index channel = job.channels.take(tap), tap_column = job.across.taps.take(tap);
      return Cell<3>{channel, tap, tap_column};
    };
    auto pixel_at = [&](Index pixel) {
      const Index x = job.pixels_across.take(pixel), y = job.pixels_down.take(pixel);
      return Cell<3>{pixel, y, x};
    };
    auto locate_data = [&](int row, Index pixel) -> Entry<4> {
      const auto [channel, tap_row, tap_column] = weight_at(row).at;
      const auto [image, y, x] = pixel_at(pixel).at;
      const bool has_tap = tap_row < job.down.taps;
      const Index data_y = walk(job.down, y).source(has_tap ? tap_row : 0);
      const Index data_x = walk(job.across, x).source(tap_column);
      const bool is_inside = pixel < pixels && has_tap &&
                             is_within(data_y, job.down.source_size) &&
                             is_within(data_x, job.across.source_size);
      return {{is_inside ? image : 0, group * job.channels + channel, is_inside ? data_y : 0,
               is_inside ? data_x : 0},
              is_inside};
    };
    auto locate_gradient = [&](int column, Index pixel) -> Entry<4> {
      const bool has_filter = first_column + column < job.filters;
      const auto [image, y, x] = pixel_at(pixel < pixels ? pixel : 0).at;
      return {{image, group * job.filters + (has_filter ? first_column + column : 0), y, x},
              has_filter && pixel < pixels};
    };
    Base::multiply(job, locate_data, locate_gradient, pixels, part, shared);

    // A weight's channels are neighbours in memory, so here threads stand along the rows.
    const int row = threadIdx.x % Job::rows;
    const auto [channel, tap_row, tap_column] = weight_at(row).at;
    if (tap_row >= job.down.taps) return;
    typename Job::Epilogue::Tallies none;
    for (int column = threadIdx.x / Job::rows;
         column < Job::columns && first_column + column < job.filters;
         column += Job::threads / Job::rows) {
      const Index filter = group * job.filters + first_column + column;
      const Cell<5> cell{filter, channel, tap_row, tap_column, part};
      job.epilogue.write(cell, job.epilogue.read(cell), {shared.product.cells[row][column]}, none);
    }
  }
};
