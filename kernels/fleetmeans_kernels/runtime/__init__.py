"""Compiling, storing and calling kernels, and the threads that run them."""
