// Pooling and depthwise convolution, with their gradients, on tiles that are staged in shared
// memory. An input is loaded, and its prologue computed, once for each tile that needs it.
//
//   for vector in a few vectors of channels:      // over blockIdx.x and thread groups
//     for tile in the tiles of all images:        // over blockIdx.y
//       apply the prologue to the tile's inputs, and store them to shared memory
//       load the next tile's inputs into registers
//       for patch in the tile:                    // over a group's threads; hides those loads
//         for tap in the window, for output in the patch:
//           totals[output] = combine(totals[output], staged[the tap's pixel])
//         for output in the patch: epilogue.write(totals[output])
//
// The window and the tile are compiled in. So the loops over a patch unroll, and its outputs share
// the inputs that they read from shared memory. Each takes its taps in the order of windows.cuh.

namespace stencil {

template <class Params>
using Position = Coords<2 + Params::spatial_rank>;

// The threads that have the same channels.
template <class Params>
DEVICE ThreadGroup group() { return {Params::threads / Params::vectors, Params::vectors}; }

// Where `tap` of a patch's `output` lies among the staged pixels, from the patch's first. It is -1
// if a transposed window's stride steps over that tap. Both are numbered in row-major order.
template <class Params>
DEVICE int staged_offset(int output, int tap) {
  int offset = 0, pitch = 1;
  bool is_met = true;
  UNROLLED for (int axis = Params::spatial_rank - 1; axis >= 0; --axis) {
    const auto side = Params::side(axis);
    const int position = output % side.patch;
    const int reach = tap % side.taps * side.dilation - side.padding;
    if (Params::transposed && (position - reach) % side.stride) is_met = false;
    const int input =
        Params::transposed ? (position - reach) / side.stride : position * side.stride + reach;
    offset += (input - side.first) * pitch;
    output /= side.patch, tap /= side.taps, pitch *= side.extent;
  }
  return is_met ? offset : -1;
}

// Sets the last coordinates to those of a tap.
template <class Params, int Rank>
DEVICE Coords<Rank> with_tap(Coords<Rank> coords, int tap) {
  UNROLLED for (int axis = Params::spatial_rank - 1; axis >= 0; --axis) {
    coords[Rank - Params::spatial_rank + axis] = tap % Params::side(axis).taps;
    tap /= Params::side(axis).taps;
  }
  return coords;
}

// Moves a thread's share of a tile from global to shared memory, through its registers.
template <class Params, class Prologue>
struct Stage {
  using Element = typename Prologue::Staged;
  static constexpr int lanes = Params::lanes, slots = Params::slots;
  static constexpr int width = lanes * sizeof(Element) > 16 ? 16 / sizeof(Element) : lanes;

  struct alignas(16) Shared {
    Element elements[slots * Params::threads * lanes];
  };

  typename Prologue::Inputs inputs[slots];
  bool is_inside[slots];

  // A pixel in the padding reads the image's first. That keeps branches out of the loads, so all
  // are in flight at once, and they share the operands that differ only by channel.
  DEVICE void fetch(const Params& params, const Prologue& prologue, Position<Params> tile) {
    UNROLLED for (int slot = 0; slot < slots; ++slot) {
      unsigned pixel = (slot * Params::threads + threadIdx.x) / Params::vectors;
      auto coords = tile;
      bool inside = true;
      UNROLLED for (int axis = Params::spatial_rank - 1; axis >= 0; --axis) {
        const auto side = Params::side(axis);
        coords[2 + axis] =
            tile[2 + axis] * (side.patches * side.step) + side.first + int(pixel % side.extent);
        inside &= is_within(coords[2 + axis], params.axes[axis].input_size);
        pixel /= side.extent;
      }
      is_inside[slot] = inside &= pixel == 0;
      UNROLLED for (int axis = 0; axis < Params::spatial_rank; ++axis) {
        if (!inside) coords[2 + axis] = 0;
      }
      inputs[slot] = prologue.read(coords);
    }
  }

  DEVICE void put(const Prologue& prologue, Shared& shared, Real padding) const {
    UNROLLED for (int slot = 0; slot < slots; ++slot) {
      Element* place = &shared.elements[(slot * Params::threads + threadIdx.x) * lanes];
      Vector<lanes, Element> staged;
      if constexpr (Prologue::is_staged_as_stored) {
        staged = inputs[slot].operand0;
      } else {
        const auto values = prologue.compute(inputs[slot]);
        UNROLLED for (int lane = 0; lane < lanes; ++lane) {
          staged[lane] = convert<Element>(values[lane]);
        }
      }
      store<lanes, width>(staged, place);
      UNROLLED for (int lane = 0; lane < lanes; ++lane) staged[lane] = convert<Element>(padding);
      if (!is_inside[slot]) store<lanes, width>(staged, place);
    }
  }

  DEVICE static Vector<lanes> get(const Shared& shared, int pixel) {
    const int vector = pixel * Params::vectors + threadIdx.x % Params::vectors;
    const auto staged = load<lanes, width>(&shared.elements[vector * lanes]);
    Vector<lanes> values;
    UNROLLED for (int lane = 0; lane < lanes; ++lane) values[lane] = convert<Real>(staged[lane]);
    return values;
  }
};

// A thread's outputs in one tile. One that lies outside the image has the coordinates of another of
// them, since an epilogue may read what other threads overwrite.
template <class Params>
struct Patch {
  Position<Params> coords[Params::patch_size];
  bool is_inside[Params::patch_size];
  int first_pixel = 0;  // among the staged ones

  DEVICE Patch(const Params& params, Position<Params> tile, bool has_channels) {
    unsigned patch = threadIdx.x / Params::vectors;
    int pitch = 1;
    auto first = tile;
    UNROLLED for (int axis = Params::spatial_rank - 1; axis >= 0; --axis) {
      const auto side = Params::side(axis);
      const int along = patch % side.patches;
      first[2 + axis] = (tile[2 + axis] * side.patches + along) * side.patch;
      first_pixel += along * side.step * pitch;
      patch /= side.patches, pitch *= side.extent;
    }
    UNROLLED for (int output = 0; output < Params::patch_size; ++output) {
      coords[output] = first;
      is_inside[output] = has_channels && patch == 0;
      int rest = output;
      UNROLLED for (int axis = Params::spatial_rank - 1; axis >= 0; --axis) {
        Index& position = coords[output][2 + axis];
        position += rest % Params::side(axis).patch;
        rest /= Params::side(axis).patch;
        if (position < params.axes[axis].output_size) continue;
        is_inside[output] = false, position = first[2 + axis];
      }
    }
  }
};

// The channels of a thread, and the tiles of its block. Where each image is reduced apart, a block
// stays in one image.
template <class Params>
struct Share {
  Index image = blockIdx.x, channel;
  bool has_channels;

  DEVICE explicit Share(const Params& params) {
    const Index first_vector = params.channel_blocks.divmod(image) * Params::vectors;
    channel = (first_vector + threadIdx.x % Params::vectors) * Params::lanes;
    has_channels = channel < params.channels;
    if (!has_channels) channel = 0;
  }

  // Its image, this thread's channel, and its number along each side.
  DEVICE Position<Params> tile(const Params& params, Index number) const {
    Position<Params> coords{0, channel};
    UNROLLED for (int axis = Params::spatial_rank - 1; axis >= 0; --axis) {
      coords[2 + axis] = params.axes[axis].tiles.divmod(number);
    }
    coords[0] = image + number;
    return coords;
  }

  // Calls visit(patch) while the patch's inputs are staged.
  template <class Op, class Visit>
  DEVICE void for_each_patch(const Params& params, Op& op, typename Op::Shared& shared,
                             Visit visit) const {
    const Index count = params.tile_count;
    if (blockIdx.y < count) op.fetch(params, tile(params, blockIdx.y));
#pragma unroll 1
    for (Index number = blockIdx.y; number < count; number += gridDim.y) {
      op.put(params, shared);
      __syncthreads();  // each input is read by other threads than staged it
      if (number + gridDim.y < count) op.fetch(params, tile(params, number + gridDim.y));
      const Patch<Params> patch(params, tile(params, number), has_channels);
      if (patch.is_inside[0]) visit(patch);
      __syncthreads();  // the next tile takes this one's place
    }
  }
};

// An Op stages its inputs, and adds one tap to the Total of an output. The others build on this
// one. Transposed, it is its own gradient.
template <class Params>
struct PoolSum {
  static constexpr int lanes = Params::lanes;
  using Data = Stage<Params, typename Params::Data>;

  struct Shared {
    typename Data::Shared data;
  };
  struct Total {
    Vector<lanes> value{};
  };

  Data data;

  DEVICE static void prepare(const Params&, Shared&, Index) {}
  DEVICE void fetch(const Params& params, Position<Params> tile) {
    data.fetch(params, params.data, tile);
  }
  DEVICE void put(const Params& params, Shared& shared) const {
    data.put(params.data, shared.data, 0);
  }
  DEVICE static void add(Total& total, const Shared& shared, int pixel, int) {
    const auto term = Data::get(shared.data, pixel);
    UNROLLED for (int lane = 0; lane < lanes; ++lane) total.value[lane] += term[lane];
  }
};

template <class Params, bool GivesArgmax>
struct MaxPool : PoolSum<Params> {
  using Base = PoolSum<Params>;

  struct Total : Base::Total {
    Vector<Params::lanes> highest;
  };

  DEVICE void put(const Params& params, typename Base::Shared& shared) const {
    this->data.put(params.data, shared.data, -infinity());
  }
  DEVICE static void add(Total& total, const typename Base::Shared& shared, int pixel, int tap) {
    const auto term = Base::Data::get(shared.data, pixel);
    UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) {
      if (tap > 0 && !is_new_maximum(term[lane], total.highest[lane])) continue;
      total.highest[lane] = term[lane];
      total.value[lane] = GivesArgmax ? tap : term[lane];
    }
  }
};

template <class Params>
using PoolMaximum = MaxPool<Params, false>;
template <class Params>
using PoolArgmax = MaxPool<Params, true>;

template <class Params>
struct MaxPoolGradient : PoolSum<Params> {
  using Base = PoolSum<Params>;
  using Argmax = Stage<Params, typename Params::Argmax>;

  struct Shared : Base::Shared {
    typename Argmax::Shared argmax;
  };

  Argmax argmax;

  DEVICE void fetch(const Params& params, Position<Params> tile) {
    Base::fetch(params, tile);
    argmax.fetch(params, params.argmax, tile);
  }
  DEVICE void put(const Params& params, Shared& shared) const {
    Base::put(params, shared);
    argmax.put(params.argmax, shared.argmax, 0);
  }
  DEVICE static void add(typename Base::Total& total, const Shared& shared, int pixel, int tap) {
    const auto term = Base::Data::get(shared.data, pixel);
    const auto chosen = Argmax::get(shared.argmax, pixel);
    UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) {
      if (chosen[lane] == tap) total.value[lane] += term[lane];
    }
  }
};

// A block gathers its weights once, as they are bound, so they need no packing.
template <class Params>
struct Depthwise : PoolSum<Params> {
  using Base = PoolSum<Params>;
  static constexpr int lanes = Params::lanes;
  static constexpr int width = lanes * sizeof(Real) > 16 ? 16 / sizeof(Real) : lanes;

  struct Shared : Base::Shared {
    alignas(16) Real weights[Params::taps][Params::vectors][lanes];
  };

  DEVICE static void prepare(const Params& params, Shared& shared, Index channel) {
#pragma unroll 1
    for (int tap = group<Params>().rank(); tap < Params::taps; tap += group<Params>().size) {
      const auto coords = with_tap<Params>(Position<Params>{0, channel}, tap);
      store<lanes, width>(evaluate(params.weight, coords),
                          shared.weights[tap][threadIdx.x % Params::vectors]);
    }
  }
  DEVICE static void add(typename Base::Total& total, const Shared& shared, int pixel, int tap) {
    const auto term = Base::Data::get(shared.data, pixel);
    const auto weight = load<lanes, width>(shared.weights[tap][threadIdx.x % Params::vectors]);
    UNROLLED for (int lane = 0; lane < lanes; ++lane) {
      total.value[lane] = fma(term[lane], weight[lane], total.value[lane]);
    }
  }
};

}  // namespace stencil

template <class Params, template <class> class OpOf>
struct Stencil {
  using Op = OpOf<Params>;
  using Epilogue = typename Params::Epilogue;
  static constexpr int patch_size = Params::patch_size;

  union Shared {
    typename Op::Shared staged;
    ReduceStorage<Params::threads> reduce_storage;
  };

  DEVICE static void run(const Params& params, Shared& shared) {
    const stencil::Share<Params> share(params);
    if (share.image >= params.images) return;
    const Epilogue& epilogue = params.epilogue;
    typename Epilogue::Accumulators accumulators;
    Op op;
    Op::prepare(params, shared.staged, share.channel);
    share.for_each_patch(params, op, shared.staged, [&](const auto& patch) {
      typename Epilogue::Inputs inputs[patch_size];
      UNROLLED for (int i = 0; i < patch_size; ++i) inputs[i] = epilogue.read(patch.coords[i]);
      typename Op::Total totals[patch_size];
      UNROLLED for (int tap = 0; tap < Params::taps; ++tap) {
        UNROLLED for (int i = 0; i < patch_size; ++i) {
          const int offset = stencil::staged_offset<Params>(i, tap);
          if (offset >= 0) Op::add(totals[i], shared.staged, patch.first_pixel + offset, tap);
        }
      }
      UNROLLED for (int i = 0; i < patch_size; ++i) {
        if (!patch.is_inside[i]) continue;
        epilogue.write(patch.coords[i], inputs[i], totals[i].value, accumulators);
      }
    });
    const ThreadGroup group = stencil::group<Params>();
    epilogue.block_reduce(accumulators, group, shared.reduce_storage);
    if (share.has_channels && group.rank() == 0) {
      epilogue.finish({share.image, share.channel}, blockIdx.y, accumulators);
    }
  }
};

// A thread keeps a sum for each tap. The epilogue adds those of all threads: its coordinates are
// the gradient's, and then a tap along each side.
template <class Params>
struct StencilDepthwiseWeightGradient {
  using Op = stencil::PoolSum<Params>;
  static constexpr int lanes = Params::lanes, patch_size = Params::patch_size;

  union Shared {
    typename Op::Shared staged;
    ReduceStorage<Params::threads> reduce_storage;
  };

  DEVICE static void run(const Params& params, Shared& shared) {
    const stencil::Share<Params> share(params);
    Vector<lanes> sums[Params::taps]{};
    Op op;
    share.for_each_patch(params, op, shared.staged, [&](const auto& patch) {
      typename Params::Gradient::Inputs inputs[patch_size];
      UNROLLED for (int i = 0; i < patch_size; ++i) {
        inputs[i] = params.gradient.read(patch.coords[i]);
      }
      UNROLLED for (int i = 0; i < patch_size; ++i) {
        if (i > 0 && !patch.is_inside[i]) continue;
        const auto gradient = params.gradient.compute(inputs[i]);
        UNROLLED for (int tap = 0; tap < Params::taps; ++tap) {
          const int pixel = patch.first_pixel + stencil::staged_offset<Params>(i, tap);
          const auto term = Op::Data::get(shared.staged.data, pixel);
          UNROLLED for (int lane = 0; lane < lanes; ++lane) {
            sums[tap][lane] = fma(term[lane], gradient[lane], sums[tap][lane]);
          }
        }
      }
    });

    const auto& epilogue = params.epilogue;
    const ThreadGroup group = stencil::group<Params>();
    // The sums move down a place for each tap, since indexing them would take them to memory.
#pragma unroll 1
    for (int tap = 0; tap < Params::taps; ++tap) {
      using TapCoords = Coords<2 + 2 * Params::spatial_rank>;
      const auto coords = stencil::with_tap<Params>(TapCoords{0, share.channel}, tap);
      typename Params::Epilogue::Accumulators accumulators;
      epilogue.write(coords, {}, sums[0], accumulators);
      UNROLLED for (int next = 1; next < Params::taps; ++next) sums[next - 1] = sums[next];
      epilogue.block_reduce(accumulators, group, shared.reduce_storage);
      if (share.has_channels && group.rank() == 0) {
        epilogue.finish(coords, blockIdx.y, accumulators);
      }
    }
  }
};
