"""Running a script or a module as Python itself would.

`runpy` lends a program the name `__main__` only while its top level runs. Its classes could then
not be unpickled from a spawned worker, nor pickled by an exit handler or a thread that outlasts it.
"""

import importlib.util
import os
import pkgutil
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any


def _main_of(spec: ModuleSpec | None, name: str) -> tuple[ModuleType, CodeType]:
    if spec is None:
        sys.exit(f"{sys.executable}: No module named {name}")
    loader: Any = spec.loader
    module = importlib.util.module_from_spec(spec)
    module.__name__ = "__main__"
    return module, loader.get_code(spec.name)


def _load_module(name: str) -> tuple[ModuleType, CodeType]:
    spec = importlib.util.find_spec(name)
    if spec and spec.submodule_search_locations is not None:
        return _load_module(f"{name}.__main__")
    module, code = _main_of(spec, name)
    sys.argv[0] = str(module.__file__)
    return module, code


def _load_script(path: str) -> tuple[ModuleType, CodeType]:
    path = os.path.abspath(path)
    if not sys.flags.safe_path:
        del sys.path[0]  # the working folder, which `python -m` has put there
    if importer := pkgutil.get_importer(path):  # a folder or a zip archive
        sys.path.insert(0, path)
        return _main_of(importer.find_spec("__main__"), f"__main__ in {path}")
    if not sys.flags.safe_path:
        sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    module, loader = ModuleType("__main__"), SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader)
    return module, loader.source_to_code(loader.get_data(path), path)


def run_as_main(program: str, arguments: list[str], is_module: bool) -> None:
    """Run a script or a module as `__main__`, which it stays for the rest of the process."""
    sys.argv = [program, *arguments]
    module, code = _load_module(program) if is_module else _load_script(program)
    sys.modules["__main__"] = sys.modules["__mp_main__"] = module  # the name in spawned workers
    exec(code, vars(module))
