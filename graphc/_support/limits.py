"""How large a network may be. The limits are far above real ones, and stop hostile ones early."""

MAX_AXES = 32
# Of a tensor: beyond any memory, and far enough below 2 ** 63 for every offset.
MAX_ELEMENTS = 2**44
MAX_TAPS = 2**24  # of a window: float32 has to hold the number of a tap
# The CPU back end plans with a table for each of these.
MAX_CHANNELS = 2**26  # of a convolution, pooling or matrix product, and the terms of one sum
MAX_GROUPS = 2**16  # of a convolution that is not depthwise
MAX_PHASES = 2**16  # the product of the strides, where a window spreads its elements
MAX_TENSORS = 1_000_000  # the variables and outputs of layers in a symbol file
MAX_SYMBOL_BYTES = 256 * 2**20
