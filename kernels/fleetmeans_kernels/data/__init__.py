"""Rows and centers as the kernels see them."""
