"""From Python source to object files. Only this folder imports Numba."""
