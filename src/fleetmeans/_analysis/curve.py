"""A curve over k. The sweeps and `fleetmeans.plot` both draw with it.

Matplotlib, which is the "plot" extra, is imported only when something is drawn.
"""

from typing import Any, NamedTuple

from fleetmeans_kernels.runtime.jit import Array


def axes_or_new(ax: Any, size: tuple[float, float] | None = None) -> Any:
    """Return `ax` or, if it is None, the `Axes` of a new figure whose `size` is in inches."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    _, ax = plt.subplots(figsize=size, layout="constrained")
    return ax


class Curve(NamedTuple):
    """A value for each k, of which one may be ringed."""

    ks: Array
    values: Array
    name: str  # of the vertical axis
    chosen: int | None  # the k to ring
    caption: str  # beside the ring
    color: str

    def draw(self, ax: Any = None) -> Any:
        """Draw the curve on `ax` or on new `Axes`, and return the `Axes`."""
        from matplotlib.ticker import MaxNLocator

        ax = axes_or_new(ax)
        color = self.color
        ax.plot(self.ks, self.values, marker="o", color=color)
        if self.chosen is not None:
            point = (self.chosen, self.values[self.ks == self.chosen][0])
            ax.plot(*point, marker="o", markersize=14, fillstyle="none", color=color)
            text = f"{self.caption}: {self.chosen}"
            ax.annotate(text, point, xytext=(12, 4), textcoords="offset points", color=color)
        ax.set_xlabel("k")
        ax.set_ylabel(self.name, color=color)
        ax.margins(0.12)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        return ax
