"""The instruction set and the back ends that run it. Private to graphc.

Nothing here knows a Symbol or a memory plan: an instruction names its tensors as strided views
of named buffers.
"""
