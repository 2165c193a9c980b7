from dataclasses import asdict, replace
from functools import partial

import pandas as pd
import psutil
import pytest

from heedmap.attribution.batch.cluster import OnCluster, WorkerModel, device_for, on_cluster
from heedmap.attribution.errors import InputError
from heedmap.models.batch.run import run_batch
from heedmap.models.checkpoint import Checkpoint
from tests.attribution.batch.toy import Toy, items, load_toy, run
from tests.cases.risk import synthetic_events, tiny_model


@pytest.fixture(scope="module")
def client():
    """Of the cluster that `workers=2` starts."""
    with on_cluster(WorkerModel(partial(load_toy, None), "cpu"), 2, None) as runner:
        yield runner.client


def test_the_local_cluster_listens_on_loopback_only_and_has_no_dashboard(client):
    cluster = client.cluster
    processes = [psutil.Process(), *(psutil.Process(nanny.pid) for nanny in cluster.workers.values())]

    addresses = {one.laddr.ip for process in processes for one in process.net_connections() if one.status == "LISTEN"}

    assert addresses == {"127.0.0.1"}
    assert not any("bokeh" in type(one).__module__ for one in cluster.scheduler.http_application.applications)


def test_a_checkpoint_on_a_joined_cluster_gives_the_results_in_process(client, tmp_path):
    model = tiny_model()
    config = {"network": asdict(model.network.config), "variables": model.variables.to_config(), "horizon_hours": 48}
    Checkpoint("risk", config, model.network.state_dict()).save(tmp_path / "model")
    cohort = pd.concat([synthetic_events(seed).assign(patient=seed) for seed in range(20)])
    joined = {"scheduler": client.scheduler.address, "device": "cpu"}

    found = run_batch(tmp_path / "model", cohort, tmp_path / "cluster", **joined)

    assert (found.manifest["inputs"], found.manifest["failed"]) == (20, 0)
    pd.testing.assert_frame_equal(found.results(), run_batch(model, cohort, tmp_path / "here").results(), atol=1e-5)
    (tmp_path / "model" / "weights.safetensors").write_bytes(b"")
    with pytest.raises(InputError, match="checkpoint is damaged"):
        run_batch(tmp_path / "model", cohort, tmp_path / "again", **joined)


def test_results_equal_those_in_process_when_a_worker_is_killed_mid_run(client, tmp_path):
    some = items(150)
    some[70] = replace(some[70], arguments={**some[70].arguments, "deadly": str(tmp_path / "died")})
    some[90] = replace(some[90], arguments={"numbers": []})

    found = run(OnCluster(client, WorkerModel(partial(load_toy, tmp_path / "loads"), "cpu")), some, tmp_path / "out")

    loads = (tmp_path / "loads").read_text().split()
    assert (tmp_path / "died").read_text() in loads
    assert 1 < len(loads) == len(set(loads)) <= 3, "each worker loads the model once"
    pd.testing.assert_frame_equal(found.results(), run(Toy(), some, tmp_path / "here").results())


def test_workers_take_the_gpus_in_turn():
    assert [device_for(name, "auto", 2) for name in (0, 1, 2, "box-3")] == ["cuda:0", "cuda:1", "cuda:0", "cuda:1"]
    assert device_for("tcp://127.0.0.1:40001", "auto", 2) == "cuda:0"
    assert [device_for(1, "cpu", 2), device_for(1, "auto", 0)] == ["cpu", "auto"]
