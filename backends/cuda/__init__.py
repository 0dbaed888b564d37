"""The CUDA back end: kernel templates in `kernels/`, completed by structs that Python writes.

Only `driver` needs CuPy, so planning and listing work on any machine.
"""
