"""Importing PyTorch's graphs of ATen ops. Loading these modules fills the table of ops."""

from . import control, elementwise, indexing, layers, random, reductions, searching, special, views

__all__ = ["control", "elementwise", "indexing", "layers", "random", "reductions", "searching", "special", "views"]
