"""The intermediate representation: graphs of primitives, and the programs made of them.

A front end builds a `Program`, and the compiler takes nothing else.
"""
