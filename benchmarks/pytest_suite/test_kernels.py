import pytest

from benchmarks.asv_suite.cases import KERNEL_CASES
from benchmarks.asv_suite.kernels import KERNELS, kernel_call


@pytest.mark.parametrize("name", KERNELS)
@pytest.mark.parametrize("case", KERNEL_CASES)
def test_kernel(benchmark, name, case):
    benchmark.group = f"kernels on {case}"
    benchmark(kernel_call(name, case))
