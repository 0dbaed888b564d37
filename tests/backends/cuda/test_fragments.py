"""The emulator's tensor-core instructions, against the layouts that NVIDIA's CUTLASS publishes.

The kernels and the emulator could share a mistake, so these layouts have another source: CuTe's
mma_traits_sm80.hpp and copy_traits_sm75.hpp. Each is a shape and its strides, with the fastest
mode first, and maps (thread, value) to a place. In a matrix, places run along M, or else N, first.
"""

import struct

import numpy as np
import pytest

from backends.cuda.driver import COMPILER_OPTIONS
from tests.backends.cuda.emulator import READABLE, WRITABLE, Access, KernelFaultError

pytestmark = pytest.mark.cuda

SUMS = (4, 8, 2, 2), (32, 1, 16, 8)
BFLOAT16_LEFT = (4, 8, 2, 2, 2), (32, 1, 16, 8, 128)
BFLOAT16_RIGHT = (4, 8, 2, 2), (16, 1, 8, 64)
TF32_LEFT = (4, 8, 2, 2), (16, 1, 8, 64)
TF32_RIGHT = (4, 8, 2), (8, 1, 32)
# These count bits. Thread t names the row that starts at bit 128 * t.
MATRICES = (32, 32, 4), (32, 1, 1024)
TRANSPOSED_MATRICES = (4, 8, 16, 2, 4), (256, 16, 1, 128, 1024)

# Each thread has eight words to read, and four to write.
SOURCE = """
struct Params { const unsigned* given; unsigned* results; long mode; };
struct alignas(16) Row { unsigned words[4]; };
void probe(const Params params) {
  __shared__ Row rows[32];
  const unsigned* given = params.given + 8 * threadIdx.x;
  unsigned left[4], right[2] = {given[4], given[5]}, words[4];
  for (int i = 0; i < 4; ++i) left[i] = given[i];
  if (params.mode < 2) {
    float sums[4] = {};
    (params.mode ? multiply_tf32 : multiply_bfloat16)(sums, left, right);
    for (int i = 0; i < 4; ++i) words[i] = __float_as_uint(sums[i]);
  } else {
    Row* row = &rows[threadIdx.x * 5 % 32];  // rows may lie anywhere
    copy_async<16>(row, given, params.mode != 4);
    if (params.mode != 5) commit_copies();
    params.mode == 6 ? wait_for_copies<1>() : wait_for_copies<0>();
    __syncthreads();
    params.mode == 3 ? load_matrices<true>(words, row) : load_matrices<false>(words, row);
  }
  for (int i = 0; i < 4; ++i) params.results[4 * threadIdx.x + i] = words[i];
}
"""
MODES = "bfloat16", "TF32", "ldmatrix", "ldmatrix.trans", "zero fill", "no commit", "a short wait"


def places(shape, strides):
    """By thread and value."""
    numbers = np.unravel_index(np.arange(np.prod(shape)), shape, order="F")
    return np.dot(strides, numbers).reshape((32, -1), order="F")


def probe(emulator, mode, *words):
    given, results = np.zeros((32, 8), np.uint32), np.zeros((32, 4), np.uint32)
    joined = np.hstack(words)
    given[:, : joined.shape[1]] = joined
    accesses = [
        Access(x.ctypes.data, x.shape, x.strides, 4, permission)
        for x, permission in ((given, READABLE), (results, WRITABLE))
    ]
    argument = struct.pack("QQq", given.ctypes.data, results.ctypes.data, MODES.index(mode))
    emulator.run(
        emulator.compile(SOURCE, "probe", COMPILER_OPTIONS), (1, 1), 32, argument, accesses
    )
    return results


@pytest.mark.parametrize(
    ("mode", "depth", "layouts"),
    [("bfloat16", 16, (BFLOAT16_LEFT, BFLOAT16_RIGHT)), ("TF32", 8, (TF32_LEFT, TF32_RIGHT))],
)
def test_mma(mode, depth, layouts, emulator):
    def fragments(matrix, layout):
        bits = np.ascontiguousarray(matrix.ravel("F")[places(*layout)], "float32").view("uint32")
        return bits if mode == "TF32" else (bits >> 16).astype("uint16").view("uint32")

    left, right = (np.random.default_rng(n).integers(-99, 99, (n, depth)) for n in (16, 8))
    sums = probe(emulator, mode, *map(fragments, (left, right), layouts)).view("float32")
    np.testing.assert_array_equal(sums, (left @ right.T).ravel("F")[places(*SUMS)])


@pytest.mark.parametrize(
    ("mode", "layout"), [("ldmatrix", MATRICES), ("ldmatrix.trans", TRANSPOSED_MATRICES)]
)
def test_ldmatrix(mode, layout, emulator):
    def bits(words):
        return np.unpackbits(words.view("uint8"), axis=1, bitorder="little")

    rows = np.random.default_rng(0).integers(0, 2**32, (32, 4), np.uint32)
    loaded = probe(emulator, mode, rows)
    np.testing.assert_array_equal(bits(loaded), bits(rows).ravel()[places(*layout)])


def test_a_copy_from_outside_writes_zeros(emulator):
    assert not probe(emulator, "zero fill", np.ones((32, 4), np.uint32)).any()


@pytest.mark.parametrize("mode", ["no commit", "a short wait"])
def test_a_copy_lands_only_when_its_group_is_awaited(mode, emulator):
    with pytest.raises(KernelFaultError, match="a copy awaits"):
        probe(emulator, mode, np.ones((32, 4), np.uint32))
