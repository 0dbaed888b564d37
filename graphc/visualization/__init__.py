"""A network's layers as a table or as a drawing."""

from graphc.visualization._drawing import plot_network
from graphc.visualization._summary import print_summary

__all__ = ["plot_network", "print_summary"]
