"""Exists so that importing it explains why it is missing."""

from graphc._scope import explanation

raise ImportError(explanation("gluon"))
