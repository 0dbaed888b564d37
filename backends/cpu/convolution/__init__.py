"""Convolution, pooling and their gradients: all that slides a window over an image.

`sweeps` and `correlation` lower them, with the cuts that `blocking` chooses.
"""
