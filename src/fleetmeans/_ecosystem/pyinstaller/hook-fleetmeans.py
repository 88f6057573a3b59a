"""What PyInstaller cannot find by itself: the kernels' library, and modules imported by name."""

from PyInstaller.utils.hooks import collect_dynamic_libs

import fleetmeans

binaries = collect_dynamic_libs("fleetmeans_kernels")
hiddenimports = [f"fleetmeans.{module}" for module in fleetmeans._PUBLIC.values()]
