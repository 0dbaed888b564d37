"""The memory planner. Private to graphc.

It sees steps, bytes and which tensors may alias. It names no operator and no device.
All intervals, of steps and of bytes, are half-open.
"""
