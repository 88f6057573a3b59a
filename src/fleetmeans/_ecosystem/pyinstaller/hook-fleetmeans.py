"""What PyInstaller cannot find by itself: the kernels' files, and modules imported by name."""

from PyInstaller.utils.hooks import collect_data_files, collect_dynamic_libs

import fleetmeans

binaries = collect_dynamic_libs("fleetmeans_kernels")
datas = collect_data_files("fleetmeans_kernels", includes=["signatures.txt"])
hiddenimports = [f"fleetmeans.{module}" for module in fleetmeans._PUBLIC.values()]
