// Multiplies one axis by a matrix, which is held as compressed sparse rows.
//
//   for (position, vector of the other axes):  // a thread each
//     for entry in the matrix's row for that position:
//       result += weights[entry] * data[columns[entry], the other axes]

// An Op for the kernel of direct.cuh.
struct Resample {
  template <class Params, int Rank>
  DEVICE static Vector<Params::lanes> value(const Params& params, Coords<Rank> coords) {
    const Index position = coords[Params::axis], end = params.starts[position + 1];
    Vector<Params::lanes> total{};
    for (Index entry = params.starts[position]; entry < end; ++entry) {
      coords[Params::axis] = params.columns[entry];
      const auto term = evaluate(params.data, coords);
      const Real weight = params.weights[entry];
      UNROLLED for (int lane = 0; lane < Params::lanes; ++lane) total[lane] += weight * term[lane];
    }
    return total;
  }
};
