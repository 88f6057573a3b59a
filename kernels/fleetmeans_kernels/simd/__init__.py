"""Explicit vectors: the operations that the kernels are written in."""
