"""Serial Numba kernels over ranges of rows. Internal to fleetmeans: see docs/architecture.md."""
