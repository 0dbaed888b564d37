"""The memory planner. Private to graphc.

It sees steps, bytes and which tensor may sit inside which. It names no operator and no device.
All intervals, of steps and of bytes, are half-open.
"""
