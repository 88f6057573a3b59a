"""Hatchling's build backend, with the compiler and the linker as requirements of a wheel alone.

It has no hook that prepares metadata. uv would take that for final, and so would leave the
compiler out of an editable install.
"""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.build import build_editable as build_editable
from hatchling.build import build_sdist as build_sdist
from hatchling.build import build_wheel as build_wheel
from hatchling.build import get_requires_for_build_editable as get_requires_for_build_editable


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    """Return what a wheel's build needs besides Hatchling."""
    project = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["project"]
    extras = project["optional-dependencies"]
    return [*extras["compiler"], *extras["linker"]]
