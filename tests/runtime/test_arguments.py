"""The words that `bind` writes for each kind of argument, against what Python and NumPy report."""

import struct

import numpy as np
import pytest

from fleetmeans_kernels.distance.heap import Nearest
from fleetmeans_kernels.runtime import cpu, queue
from fleetmeans_kernels.runtime.arguments import KNOWN_TYPES, bind
from fleetmeans_kernels.runtime.flexible import dtype_word
from fleetmeans_kernels.runtime.job import empty_job
from fleetmeans_kernels.runtime.kernel import kernel


def bound(shared, own=((),), settings=()):
    """Return the job that `bind` fills, and the hash of the arguments' types."""
    job = empty_job(len(own))
    return job, bind.call(job, KNOWN_TYPES, settings, shared, own)


def key_of(*args):
    _, key = bound(args)
    return key


def frames(shared, own=((),)):
    """Return the words of the arguments in each thread's frame."""
    job, key = bound(shared, own)
    assert key
    words = np.asarray(job)[queue.HEADER :][: len(own) * job[queue.WIDTH]]
    return words.reshape(len(own), -1)[:, queue.MAX_COUNTS :].tolist()


def bits(value):
    (word,) = struct.unpack("q", struct.pack("d", value))
    return word


def words_of(array):
    no_padding = [0] if cpu.CHECKED else []
    return [array.ctypes.data, dtype_word(array.dtype.name), *array.shape, *no_padding]


def unaligned(n):
    return np.zeros(8 * n + 1, np.uint8)[1:].view(np.float64)


@pytest.mark.parametrize(
    ("value", "word"),
    [
        (-(2**63), -(2**63)),
        (2**63 - 1, 2**63 - 1),
        (np.int8(-3), -3),
        (np.uint32(2**32 - 1), 2**32 - 1),
        (True, 1),
        (np.True_, 1),
        (np.False_, 0),
        (0.1, bits(0.1)),
        (-0.0, -(2**63)),
        (np.float64(1e300), bits(1e300)),
        (np.float32(0.1), bits(13421773 / 2**27)),
    ],
)
def test_a_scalar_is_one_word(value, word):
    assert frames((value,)) == [[word]]


@pytest.mark.parametrize("shape", [(0,), (5,), (2, 3), (1, 2, 3, 4, 5, 6, 7)])
def test_an_array_is_its_address_its_dtype_and_its_shape(shape):
    view = np.zeros((3, *shape), np.int16)[1]
    assert frames((view, 9)) == [[*words_of(view), 9]]


def test_tuples_are_flattened_in_order_and_none_takes_no_word():
    heap = Nearest(np.zeros((2, 3), np.int32), np.zeros((4, 5)))
    expected = [1, 2, *words_of(heap.center), *words_of(heap.square), 3, 4]
    assert frames((1, (2, (heap, None), (), 3), None, 4)) == [expected]


def test_each_thread_has_the_shared_arguments_and_then_its_own():
    own = tuple((np.zeros(thread + 1), thread) for thread in range(3))
    assert frames((7, 8), own) == [[7, 8, *words_of(array), thread] for array, thread in own]


def test_the_settings_go_to_the_header():
    job, _ = bound((), settings=(11, 12, 13))
    assert [job[queue.STEP], job[queue.ITEMS], job[queue.THREADS]] == [11, 12, 13]


def test_arguments_that_need_other_code_have_another_hash():
    dtypes = bool, np.uint8, np.int8, np.int32, np.int64, np.float16, np.float32, np.float64
    values = [
        *(1, 1.0, np.float32(1), True, None),
        *((), (1,), (1, 1), ((1,), 1), ((1, 1),), (1, 1.0), (1.0, 1), Nearest(1, 1)),
        *(np.zeros(4, dtype) for dtype in dtypes),
        *(np.zeros((2, 2)), np.zeros(8)[::2], np.zeros(4, ">f8"), unaligned(4)),
    ]
    keys = {key_of(value) for value in values}
    assert len(keys) == len(values)
    assert 0 not in keys


def test_values_lengths_and_subclasses_leave_the_hash_alone():
    read_only = np.ones((9, 1)).view(np.recarray)
    read_only.flags.writeable = False
    assert key_of(1, 2.0, np.zeros((2, 3))) == key_of(np.int32(5), np.float64(7), read_only)


def test_arguments_that_overfill_a_frame_or_differ_by_thread_are_refused():
    assert key_of(*range(queue.MAX_WIDTH // 2))
    assert not key_of(*range(queue.MAX_WIDTH))
    assert not key_of(*[np.zeros((1, 1))] * (queue.MAX_WIDTH // 4 + 1))
    _, key = bound((), own=((1,), (1.0,)))
    assert not key


@kernel
def last_times(values, factors, out):
    whole, (single, is_negated) = factors
    product = values[values.size - 1] * whole * single
    out[0] = -product if is_negated else product


def test_a_kernel_reads_what_was_bound():
    out = np.zeros(1)
    for dtype in np.float64, np.int16:
        last_times(np.arange(8, dtype=dtype), (3, (np.float32(0.5), True)), out)
        assert out[0] == -10.5


@pytest.mark.parametrize("values", [np.zeros(8)[::2], np.zeros(4, ">f8"), unaligned(4)])
def test_an_unreadable_array_is_refused_after_a_call_with_a_plain_one(values):
    factors = 1, (np.float32(1), False)
    last_times(np.zeros(4), factors, np.zeros(1))
    with pytest.raises(TypeError, match="aligned, C-ordered arrays in native byte order"):
        last_times(values, factors, np.zeros(1))


@pytest.mark.parametrize(("value", "error"), [(2**63, OverflowError), ("1", TypeError)])
def test_what_is_no_int64_is_refused(value, error):
    with pytest.raises(error):
        bound((value,))
