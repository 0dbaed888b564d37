"""The check to run on a GPU: is it right, how fast is it, and what does each convolution take.

A stage runs in a process that never touches the card. It hands each job to a process of its own,
since a CUDA fault spoils all later calls of its process.
"""
