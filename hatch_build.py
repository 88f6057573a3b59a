"""The step of a wheel's build that compiles the kernels.

`FLEETMEANS_BUILD` names the targets: "native" (the default) is the best that this CPU runs, "all"
is every one of the platform, and "none" skips the step. A list such as "avx2 avx512" works too.
"""

import os
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

LIST_TARGETS = "from fleetmeans_kernels.runtime import cpu; print(*(t.name for t in cpu.TARGETS))"


class CompileKernels(BuildHookInterface):
    """Adds the machine code, and makes the wheel require the Numba that has compiled it."""

    def _python(self, *args: str, target: str = "") -> str:
        """Run Python on the kernels' sources for a target, or the best. Return what it prints."""
        # The package is found in the working folder. pip would drop that from PYTHONPATH if an
        # editable install has it too.
        env = os.environ | {"FLEETMEANS_TARGET": target, "PYTHONSAFEPATH": ""}
        env.pop("FLEETMEANS_CHECKED", None)
        command = [sys.executable, "-B", *args]
        folder = Path(self.root, "kernels")
        return subprocess.check_output(command, cwd=folder, env=env, text=True)

    def initialize(self, kind: str, build_data: dict[str, Any]) -> None:
        """Compile the wanted targets into a folder, and add that to the wheel. Hatch calls this."""
        wanted = os.environ.get("FLEETMEANS_BUILD") or "native"
        if kind == "editable" or wanted == "none":
            return
        if wanted == "all":
            wanted = self._python("-c", LIST_TARGETS)
        self._folder = tempfile.TemporaryDirectory()  # an attribute, so it lasts through the build
        for name in wanted.split():
            target = "" if name == "native" else name
            self._python(
                "-m", "fleetmeans_kernels.compiler.ahead", self._folder.name, target=target
            )
        build_data["force_include"][self._folder.name] = "fleetmeans_kernels/built"
        build_data["dependencies"] += [f"{name}=={version(name)}" for name in ("numba", "llvmlite")]
        build_data.update(pure_python=False, infer_tag=True)
