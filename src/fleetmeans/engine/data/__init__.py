"""Rows and centers, checked and laid out for the kernels."""
