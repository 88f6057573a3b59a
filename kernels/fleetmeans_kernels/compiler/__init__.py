"""From Python source to object files. Only this folder imports Numba or speaks LLVM."""
