"""Exists so that importing it explains why it is missing."""

from graphc._support.out_of_scope import explanation

raise ImportError(explanation("autograd"))
