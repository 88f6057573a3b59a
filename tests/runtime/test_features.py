"""Reading an x86 CPU's answers, for CPUs that this machine is not."""

import pytest

from fleetmeans_kernels.runtime import features
from fleetmeans_kernels.runtime.library import CPUID_SYMBOL, REGISTERS_SYMBOL

WITHOUT_VECTORS = {"sse4.2", "movbe", "popcnt", "bmi", "bmi2", "lzcnt"}
WITH_AVX2 = WITHOUT_VECTORS | {"avx", "avx2", "fma", "f16c", "avxvnni"}


def features_of(registers, last_leaf=7, tells_registers=True):
    """The features of a CPU that answers every question with all bits set."""

    def cpuid(leaf, _subleaf, out):
        out[:] = [2**32 - 1] * 4
        if leaf.value == 0:
            out[0] = last_leaf
        if leaf.value == 1 and not tells_registers:
            out[2] ^= 1 << 27

    def usable_registers():
        assert tells_registers, "the instruction would be illegal"
        return registers

    return features._x86_features({CPUID_SYMBOL: cpuid, REGISTERS_SYMBOL: usable_registers})


@pytest.mark.parametrize(
    ("registers", "expected"),
    [(0xE7, set(features.X86_FLAGS)), (0x07, WITH_AVX2), (0x03, WITHOUT_VECTORS)],
)
def test_a_feature_needs_the_system_to_allow_its_registers(registers, expected):
    assert features_of(registers) == expected


def test_a_system_that_cannot_tell_its_registers_is_not_asked():
    assert features_of(0xE7, tells_registers=False) == WITHOUT_VECTORS


def test_an_old_cpus_answer_to_a_later_question_does_not_count():
    assert features_of(0xE7, last_leaf=6) == {
        "sse4.2",
        "movbe",
        "popcnt",
        "lzcnt",
        "avx",
        "fma",
        "f16c",
    }
