"""Random numbers, and random rows as a start, drawn from the stream as scikit-learn draws them."""

import threading
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.parts.space import Uniforms
from fleetmeans_kernels.runtime.jit import Array


class _NoSeed(ISeedSequence):
    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        return [1] * n_words  # MT19937 reads them one by one, which is slow from an array


def seeded(seed: int) -> np.random.RandomState:
    """Return `RandomState(seed)`, which would gather entropy first: a third of a small fit."""
    no_seed: Any = _NoSeed()
    (random_state := np.random.RandomState(np.random.MT19937(no_seed))).seed(seed)
    return random_state


class Tape:
    """The numbers of a `RandomState`, which can be read from any position, on any thread."""

    def __init__(self, random_state: np.random.RandomState) -> None:
        self._source = random_state
        self._start = random_state.get_state(legacy=False)
        self._numbers = np.empty(0)
        self._lock = threading.Lock()

    def numbers(self, first: int, last: int) -> Array:
        """Return a stretch of them."""
        with self._lock:
            if last > len(self._numbers):
                self._numbers = np.append(self._numbers, self._source.random_sample(last + 64))
            return self._numbers[first:last]

    def leave_at(self, position: int) -> None:
        """Leave the `RandomState` as if just so many had been drawn."""
        self._source.set_state(self._start)
        self._source.random_sample(position)


class TapeReader:
    """Draws from a tape, from a position on."""

    def __init__(self, tape: Tape, position: int) -> None:
        self._tape = tape
        self.position = position

    def random_sample(self, size: int) -> Array:
        self.position += size
        return self._tape.numbers(self.position - size, self.position)


def random_rows(data: Dataset, k: int, random_state: Uniforms) -> Array:
    """Pick k different rows by weight, as `RandomState.choice` does but for a rounding's tie."""
    picks = np.empty(0, np.int64)
    while len(picks) < k:
        uniforms = random_state.random_sample(k - len(picks))
        if data.weights is None:  # which needs no pass over the rows
            ranks = (uniforms * (data.n - len(picks))).astype(int)
            rows = ranks + (np.sort(picks) - np.arange(len(picks))).searchsorted(ranks, "right")
        else:
            ends = data.weights / data.total_weight
            ends[picks] = 0
            np.cumsum(ends, out=ends)
            rows = np.divide(ends, ends[-1], out=ends).searchsorted(uniforms, "right")
        picks = np.append(picks, list(dict.fromkeys(rows.tolist())))
    return picks


def every_row(data: Dataset, k: int) -> Matrix:
    """Return k centers for at most k rows of positive weight: each is one, and some are twice."""
    return data.positive().take(np.arange(k) % data.members)
