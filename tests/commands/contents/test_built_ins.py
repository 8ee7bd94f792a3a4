"""The built-in workloads are copies of public pipelines, so their contents raise no alarm."""

import pytest

import bench_lib
from bench_lib.core.catalogue import WORKLOADS
from tests.helpers import OWN_WORKLOADS


@pytest.mark.slow
@pytest.mark.parametrize("workload", OWN_WORKLOADS)
def test_a_built_in_workload_is_not_faulty(workload):
    audit = bench_lib.audit(f"{workload}/torch", budget=2)
    assert audit.status == "ok"
    assert [finding.code for finding in audit.findings if finding.severity != "note"] == []
    assert audit.ignored == WORKLOADS[workload].inherited_faults
