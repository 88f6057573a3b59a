"""A progress bar that goes through stages. It needs the "progress" extra."""

from typing import Any, Self


class Bar:
    """A context manager that closes however the work ends. Unless `shown`, only `write` acts."""

    def __init__(self, shown: bool) -> None:
        self._bar: Any = None
        if shown:
            from tqdm.auto import tqdm

            self._bar = tqdm()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        bar = self._bar
        if bar is None:
            return
        if error is None:
            # A stage that has converged early is complete, so its total becomes the steps done. A
            # notebook's widget learns of a new total only by `reset`, which also resets the clock.
            done = max(bar.n, 1)
            started = getattr(bar, "start_t", 0)
            bar.reset(done)
            bar.start_t = started
            bar.update(done)
            bar.refresh()
        bar.close()

    def stage(self, name: str, total: int | None) -> None:
        """Start the bar again, under a new `name`, for up to `total` steps if that is known."""
        if self._bar is not None:
            self._bar.set_description(name, refresh=False)
            self._bar.reset(total)

    def advance(self, steps: int = 1) -> None:
        """Count `steps` more steps as done."""
        if self._bar is not None:
            self._bar.update(steps)

    def write(self, line: str) -> None:
        """Print a line without breaking the bar."""
        (print if self._bar is None else self._bar.write)(line)
