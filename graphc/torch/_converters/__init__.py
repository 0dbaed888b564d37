"""ATen's operators as nodes. Importing a module fills its part of the table."""

from graphc.torch._converters import (  # noqa: F401
    arrangement,
    elementwise,
    indexing,
    losses,
    normalization,
    products,
    random,
    reductions,
    windows,
)
from graphc.torch._converters.table import (
    PRODUCTS,
    Site,
    convert_operation,
    node_shape,
    stored_dtype,
)

__all__ = ["PRODUCTS", "Site", "convert_operation", "node_shape", "stored_dtype"]
