import pytest
import sklearn.cluster

import fleetmeans
from benchmarks.asv_suite.cases import DENSE, SPARSE
from benchmarks.asv_suite.fits import JOBS, job_call


@pytest.mark.parametrize("library", [fleetmeans, sklearn.cluster], ids=["fleetmeans", "sklearn"])
@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize("case", [DENSE, SPARSE])
def test_job(benchmark, library, job, case):
    benchmark.group = f"{job} on {case}"
    benchmark.pedantic(
        job_call(job, library, case), rounds=3, warmup_rounds=int(library is fleetmeans)
    )
