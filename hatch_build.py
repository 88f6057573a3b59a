"""The steps of a wheel's build that are our own. `compiler/link.py` among the kernels has more."""

import importlib.metadata
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

#: The licenses, in Zig's package, of the runtime code that its linker may add to the library.
LINKED_LICENSES = {
    "zig.txt": "ziglang/LICENSE",
    "musl.txt": "ziglang/lib/libc/musl/COPYRIGHT",
    "mingw-w64.txt": "ziglang/lib/libc/mingw/COPYING",
}


class CompileKernels(BuildHookInterface):
    """Gives a wheel the library of kernels, and an editable install the compiler's requirements."""

    def initialize(self, kind: str, build_data: dict[str, Any]) -> None:
        """Add to what is being built. Hatch calls this."""
        if kind == "editable":
            build_data["dependencies"] += self.metadata.core.optional_dependencies["compiler"]
            return
        kernels = Path(self.root, "kernels")
        platforms = runpy.run_path(str(kernels / "fleetmeans_kernels/runtime/platforms.py"))
        platform = platforms["PLATFORM"]
        self._folder = tempfile.TemporaryDirectory()  # an attribute, so it lasts through the build
        # The package is found in the working folder. pip would drop that from PYTHONPATH if an
        # editable install has it too.
        variables = {
            "FLEETMEANS_PLATFORM": platforms["NAME"],
            "FLEETMEANS_TARGET": "",
            "FLEETMEANS_CHECKED": "",
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONSAFEPATH": "",
        }
        command = [sys.executable, "-m", "fleetmeans_kernels.compiler.link", self._folder.name]
        subprocess.run(command, cwd=kernels, env=os.environ | variables, check=True)
        built = os.path.join(self._folder.name, platform.library)
        build_data["force_include"][built] = f"fleetmeans_kernels/{platform.library}"
        zig = importlib.metadata.distribution("ziglang")
        for name, path in LINKED_LICENSES.items():
            build_data["extra_metadata"][str(zig.locate_file(path))] = f"licenses/{name}"
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-{platform.wheel_tag}"
