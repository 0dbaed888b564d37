"""Runs executables: on a device, in an arena, and on the caller's buffers.

A `LoadedExecutable` runs under its arena's lock. An interrupt may come at any point, so a stamp
that vouches for some memory is cleared before that memory changes, and set again afterwards.
"""
