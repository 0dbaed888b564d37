"""The front end for MXNet's symbols: from a network of layers to a Program.

`network` infers shapes and types, `operators` defines each layer, and `expansion` makes the
Program. `specialization` has the executables of one network at one set of shapes.
"""
