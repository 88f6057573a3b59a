"""Running a script or a module as Python itself would, and patching scikit-learn once it is used.

This file is run by its path in a new interpreter, and imports only the standard library. A program
can then set its thread limits before NumPy loads, as it does without the runner.

`runpy` would lend a program the name `__main__` only while its top level runs. Its classes could
then not be unpickled from a spawned worker, nor pickled by an exit handler.
"""

import builtins
import importlib.util
import os
import pkgutil
import sys
from importlib.machinery import ModuleSpec, SourceFileLoader, SourcelessFileLoader
from types import CodeType, ModuleType
from typing import Any


class _PatchOnImport:
    """Patches scikit-learn when the first import of it, or of fleetmeans, is complete."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        """Return the spec that the other finders give, with a loader that patches afterwards."""
        if name not in ("sklearn", "fleetmeans"):
            return None
        others = [finder for finder in sys.meta_path if finder is not self]
        spec = next(filter(None, (finder.find_spec(name, None) for finder in others)), None)
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def execute_and_patch(module: ModuleType) -> None:
                """Remove both hooks, run the module's own code, and then patch."""
                del loader.exec_module
                sys.meta_path.remove(self)
                execute(module)
                importlib.import_module("fleetmeans").patch_sklearn()

            loader.exec_module = execute_and_patch
        return spec


def _main_of(spec: ModuleSpec | None, name: str) -> tuple[ModuleType, CodeType]:
    """Return a spec's module as `__main__`, and its code. Without a spec, exit as Python does."""
    if spec is None:
        sys.exit(f"{sys.executable}: No module named {name}")
    loader: Any = spec.loader
    module = importlib.util.module_from_spec(spec)
    module.__name__ = "__main__"
    return module, loader.get_code(spec.name)


def _load_module(name: str) -> tuple[ModuleType, CodeType]:
    """Return the module and the code that `python -m name` would run."""
    spec = importlib.util.find_spec(name)
    if spec and spec.submodule_search_locations is not None:
        return _load_module(f"{name}.__main__")
    module, code = _main_of(spec, name)
    sys.argv[0] = str(module.__file__)
    return module, code


def _search_first(folder: str) -> None:
    """Put a folder first among those that modules are found in, as Python does without `-P`."""
    if not sys.flags.safe_path:
        sys.path.insert(0, folder)


def _load_script(path: str) -> tuple[ModuleType, CodeType]:
    """Return the module and the code that `python path` would run."""
    path = os.path.abspath(path)
    if importer := pkgutil.get_importer(path):  # a folder or a zip archive
        sys.path.insert(0, path)
        return _main_of(importer.find_spec("__main__"), f"__main__ in {path}")
    _search_first(os.path.dirname(os.path.realpath(path)))
    loader: Any
    if path.endswith(".pyc"):
        loader = SourcelessFileLoader("__main__", path)
        code = loader.get_code("__main__")
    else:
        loader = SourceFileLoader("__main__", path)
        code = loader.source_to_code(loader.get_data(path), path)
    module = ModuleType("__main__")
    vars(module).update(__file__=path, __cached__=None, __loader__=loader)
    return module, code


def main() -> None:
    """Run a program. This file's arguments are "script" or "module", its name, and its own."""
    kind, *sys.argv = sys.argv[1:]
    if not sys.flags.safe_path:
        del sys.path[0]  # this file's folder
    sys.meta_path.insert(0, _PatchOnImport())
    if kind == "module":
        _search_first(os.getcwd())
        module, code = _load_module(sys.argv[0])
    else:
        module, code = _load_script(sys.argv[0])
    vars(module)["__builtins__"] = builtins
    sys.modules["__main__"] = module
    if "__mp_main__" in sys.modules:  # the name that spawned workers know it by
        sys.modules["__mp_main__"] = module
    exec(code, vars(module))


if __name__ == "__main__":
    main()
