"""Attributes that are worked out on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """`functools.cached_property` without the lock that it has before Python 3.12.

    All instances share that lock, so fits would wait for each other, and a forked child could wait
    for ever.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> Value:
        """Compute the value and store it on the instance. Read from the class, return `self`."""
        if instance is None:
            return self  # type: ignore[return-value]
        value = self._compute(instance)
        vars(instance)[self._compute.__name__] = value  # later reads find this, and skip `__get__`
        return value
