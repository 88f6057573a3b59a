"""Random numbers, and random rows as a start, drawn from the stream as scikit-learn draws them."""

import threading
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence

from fleetmeans.engine.data.dataset import Dataset
from fleetmeans.engine.data.matrices import Matrix
from fleetmeans.engine.parts.space import Uniforms
from fleetmeans_kernels.runtime.jit import Array

#: To reach position `end`, `RecordedUniforms` appends `end` numbers and this many more. So the
#: record at least doubles whenever it grows, and even a short one seldom has to.
SPARE_NUMBERS = 64


class _NoSeed(ISeedSequence):
    """A seed sequence that costs nothing, for a generator that is seeded afterwards."""

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        """Return `n_words` words of state, whose values do not matter."""
        return [1] * n_words  # MT19937 reads them one by one, which is slow from an array


def seeded(seed: int) -> np.random.RandomState:
    """Return a generator in the state of `RandomState(seed)`, but sooner.

    NumPy's constructor gathers entropy first, which takes a third of the time of a small fit.
    """
    no_seed: Any = _NoSeed()
    random_state = np.random.RandomState(np.random.MT19937(no_seed))
    random_state.seed(seed)
    return random_state


class RecordedUniforms:
    """The uniform numbers of a `RandomState`, kept so that any thread can read any stretch."""

    def __init__(self, random_state: np.random.RandomState) -> None:
        self._source = random_state
        self._first_state = random_state.get_state(legacy=False)
        self._numbers = np.empty(0)
        self._lock = threading.Lock()

    def numbers(self, begin: int, end: int) -> Array:
        """Return the numbers from position `begin` up to `end`, drawing more as needed."""
        with self._lock:
            if end > len(self._numbers):
                more = self._source.random_sample(end + SPARE_NUMBERS)
                self._numbers = np.append(self._numbers, more)
            return self._numbers[begin:end]

    def rewind_to(self, position: int) -> None:
        """Leave the `RandomState` as if only `position` numbers had been drawn from it."""
        self._source.set_state(self._first_state)
        self._source.random_sample(position)


class UniformsReader:
    """Serves as a `RandomState` whose numbers are the recorded ones from `position` on."""

    def __init__(self, uniforms: RecordedUniforms, position: int) -> None:
        self._uniforms = uniforms
        self.position = position

    def random_sample(self, size: int) -> Array:
        """Return the next `size` numbers, and advance `position` past them."""
        begin = self.position
        self.position += size
        return self._uniforms.numbers(begin, self.position)


def random_rows(data: Dataset, k: int, random_state: Uniforms) -> Array:
    """Return the numbers of k different rows, drawn in proportion to their weights.

    They are those of `RandomState.choice` without replacement, unless rounding decides a draw.
    At least k rows must have a positive weight.
    """
    picks = np.empty(0, np.int64)
    while len(picks) < k:
        uniforms = random_state.random_sample(k - len(picks))
        if data.weights is None:  # draws by rank among the unpicked rows, without a pass over them
            ranks = (uniforms * (data.n - len(picks))).astype(int)
            unpicked_before = np.sort(picks) - np.arange(len(picks))
            rows = ranks + unpicked_before.searchsorted(ranks, "right")
        else:
            ends = data.weights / data.total_weight
            ends[picks] = 0
            np.cumsum(ends, out=ends)
            ends /= ends[-1]
            rows = ends.searchsorted(uniforms, "right")
        without_repeats = list(dict.fromkeys(rows.tolist()))
        picks = np.append(picks, without_repeats)
    return picks


def every_row(data: Dataset, k: int) -> Matrix:
    """Return k centers for at most k rows of positive weight: those rows, repeated as needed."""
    # `members` counts those rows, and `take` copies rows by their numbers.
    return data.positive().take(np.arange(k) % data.members)
