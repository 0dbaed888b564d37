"""bfloat16 by arithmetic, which shares nothing with the back ends' work on bits."""

import numpy as np

import graphc as mx

MIXED = mx.Optimizations(bfloat16=True)
MIXED_AND_WHOLE = mx.Optimizations(bfloat16=True, tile=False)  # tiles reorder sums


def to_bfloat16(values):
    """Rounds float32 numbers to 8 significant bits, with ties to even. The result is float32."""
    fraction, exponent = np.frexp(np.asarray(values, "float32").astype("float64"))
    with np.errstate(over="ignore"):
        return np.ldexp(np.rint(fraction * 256) / 256, exponent).astype("float32")
