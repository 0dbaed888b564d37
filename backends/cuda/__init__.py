"""The CUDA back end: kernel templates in `kernels/`, completed by structs that Python writes.

CuPy is imported only when a GPU is opened, so planning and listing work on any machine.
"""
