"""Operations that are made of several primitives, as plain functions over nodes.

Front ends call them, so each is written once whatever framework asks for it. The front end has
checked shapes and attributes by then, and counts every axis from the front.
"""
