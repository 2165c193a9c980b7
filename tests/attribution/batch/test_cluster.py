from dataclasses import replace
from functools import partial

import pandas as pd
import psutil
import pytest

from heedmap.attribution.batch.cluster import WorkerModel, device_for, local_cluster, on_cluster
from tests.attribution.batch.toy import Toy, items, load_toy, run


@pytest.fixture(scope="module")
def cluster():
    with local_cluster(2) as running:
        yield running


def test_the_local_cluster_listens_on_loopback_only_and_has_no_dashboard(cluster):
    processes = [psutil.Process(), *(psutil.Process(nanny.pid) for nanny in cluster.workers.values())]

    addresses = {one.laddr.ip for process in processes for one in process.net_connections() if one.status == "LISTEN"}

    assert addresses == {"127.0.0.1"}
    assert not any("bokeh" in type(one).__module__ for one in cluster.scheduler.http_application.applications)


def test_results_equal_those_in_process_when_a_worker_is_killed_mid_run(cluster, tmp_path):
    some = items(150)
    some[70] = replace(some[70], arguments={**some[70].arguments, "deadly": str(tmp_path / "died")})
    some[90] = replace(some[90], arguments={"numbers": []})
    model = WorkerModel(partial(load_toy, tmp_path / "loads"), "cpu")

    with on_cluster(model, None, cluster.scheduler_address) as runner:
        found = run(runner, some, tmp_path / "cluster")

    loads = (tmp_path / "loads").read_text().split()
    assert (tmp_path / "died").read_text() in loads
    assert 1 < len(loads) == len(set(loads)) <= 3, "each worker loads the model once"
    pd.testing.assert_frame_equal(found.results(), run(Toy(), some, tmp_path / "here").results())


def test_workers_take_the_gpus_in_turn():
    assert [device_for(name, "auto", 2) for name in (0, 1, 2, "box-3")] == ["cuda:0", "cuda:1", "cuda:0", "cuda:1"]
    assert device_for("tcp://127.0.0.1:40001", "auto", 2) == "cuda:0"
    assert [device_for(1, "cpu", 2), device_for(1, "auto", 0)] == ["cpu", "auto"]
