"""Making a function run other code, while it stays the same object.

Whoever holds the function is then served: a module that has imported it, a subclass, a pickle, and
another library's wrapper around it. Such wrappers can come and go in any order.
"""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any


def _redirected(*args: Any, _target: Callable[..., Any], **options: Any) -> Any:
    """The code that a redirected function is given. It finds `_target` among its own defaults."""
    return _target(*args, **options)


class Redirection:
    """Until `undo`, calling `function` calls `target(original, *args, **options)`.

    `original` is a copy of the function as it was. The function must have no closure.
    """

    def __init__(self, function: FunctionType, target: Callable[..., Any]) -> None:
        self._function = function
        original = FunctionType(
            function.__code__, function.__globals__, function.__name__, function.__defaults__
        )
        original.__kwdefaults__ = function.__kwdefaults__
        original.__qualname__ = function.__qualname__
        self._original = original

        def call(*args: Any, **options: Any) -> Any:
            return target(original, *args, **options)

        # So that `inspect` still shows the function's own parameters.
        vars(function)["__signature__"] = inspect.signature(function)
        function.__kwdefaults__ = (function.__kwdefaults__ or {}) | {"_target": call}
        function.__code__ = _redirected.__code__

    def undo(self) -> None:
        """Give the function its own code again."""
        self._function.__code__ = self._original.__code__
        self._function.__kwdefaults__ = self._original.__kwdefaults__
        del vars(self._function)["__signature__"]
