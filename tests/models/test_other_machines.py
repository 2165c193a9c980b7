"""What can be tested of GPUs, Apple silicon and Windows on a machine that is none of them."""

import io
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

import heedmap
from heedmap.app.workbench.worker import Job
from heedmap.models.core import device
from heedmap.models.data.graphs.datasets import planetoid
from tests.attribution.toys import unchecked
from tests.cases import classify, module
from tests.support import run_heedmap

CUDA = torch.device("cuda")
KERNELS = (torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn)


def precisions():
    return [kernels.fp32_precision for kernels in KERNELS]


@pytest.fixture(params=["cuda", "mps"])
def full(request):
    """A function that fails as that GPU does when it has no room."""

    def fail(*_, **__):
        if request.param == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory")
        raise RuntimeError("MPS backend out of memory (MPS allocated: 5.50 GB, max allowed: 6.80 GB).")

    return fail


def test_everything_runs_on_a_simulated_gpu_as_on_the_cpu():
    command = [sys.executable, "-m", "pytest", "-p", "tests.simulated_gpu", "-q", "--tb=short", "tests/test_gpu.py"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "needs a GPU" not in done.stdout, done.stdout + done.stderr


@pytest.mark.parametrize("general", ["none", "tf32", "ieee"])
def test_tf32_is_off_for_every_kernel_and_then_as_it_was(general, monkeypatch):
    monkeypatch.setattr(torch.backends, "fp32_precision", general)  # what transformers' enable_tf32 sets
    before = precisions()
    with device.full_precision(CUDA):
        assert precisions() == ["ieee"] * 3
    assert precisions() == before
    torch.backends.fp32_precision = "tf32"
    assert precisions() == ["tf32"] * 3, "the kernels still follow the general flag"


def test_tf32_stays_off_until_the_last_of_two_overlapping_runs_ends():
    before, first, second = precisions(), device.full_precision(CUDA), device.full_precision(CUDA)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert precisions() == ["ieee"] * 3
    second.__exit__(None, None, None)
    assert precisions() == before


@pytest.mark.parametrize(("layer", "cudnn"), [(nn.LSTM, False), (nn.GRU, False), (nn.Linear, True)])
def test_cudnn_is_set_aside_for_recurrent_networks_alone(layer, cudnn, monkeypatch):
    monkeypatch.setattr(device, "device_of", lambda _: CUDA)
    with device.recurrent_gradients(layer(2, 2)):
        assert torch.backends.cudnn.enabled == cudnn
    assert torch.backends.cudnn.enabled


def test_a_full_gpu_is_named_at_load(full, monkeypatch):
    monkeypatch.setattr(nn.Module, "to", full)
    with pytest.raises(heedmap.InputError, match="GPU has too little free memory for bit-patterns"):
        heedmap.load("bit-patterns")


def test_a_full_gpu_stops_a_batch_blames_no_input_and_the_run_goes_on_later(full, monkeypatch, tmp_path):
    model, inputs = heedmap.load("bit-patterns"), [{"source": "0 1 0 1"}]
    with monkeypatch.context() as patch:
        patch.setattr(nn.Linear, "forward", full)
        with pytest.raises(heedmap.InputError, match="GPU has too little"):
            model.explain(**inputs[0])
        with pytest.raises(heedmap.InputError, match="GPU has too little"):
            heedmap.batch(model, inputs, tmp_path / "run")
    assert heedmap.batch(model, inputs, tmp_path / "run").manifest["failed"] == 0


@pytest.mark.parametrize("method", ["integrated_gradients", "gradient_shap"])
def test_a_chunk_that_does_not_fit_is_halved(method, full):
    model, inputs = classify.CASES["bert"]()
    problem = model.problem(**inputs)
    cramped = replace(problem, score=lambda vectors: full() if len(vectors) > 2 else problem.score(vectors), chunk=8)
    with model.running():
        found, expected = (unchecked(one, method, steps=8, samples=8) for one in (cramped, replace(problem, chunk=2)))
    assert found.values == pytest.approx(expected.values, abs=1e-5)


def test_a_users_module_is_not_blamed_for_a_full_gpu(full, monkeypatch):
    model, inputs = module.sensors()
    monkeypatch.setattr(nn.Linear, "forward", full)
    with pytest.raises(heedmap.InputError, match="GPU has too little"):
        model.explain(**inputs)


@pytest.mark.parametrize(("present", "chosen"), [([], "cpu"), ([torch.mps], "mps"), ([torch.cuda, torch.mps], "cuda")])
def test_auto_is_cuda_and_then_apples_gpu(present, chosen, monkeypatch):
    for kind in (torch.cuda, torch.mps):
        monkeypatch.setattr(kind, "is_available", lambda kind=kind: kind in present)
    assert device.resolve_device("auto").type == chosen


def test_apples_gpu_is_taken_by_name_only_where_there_is_one(monkeypatch):
    monkeypatch.setattr(torch.mps, "device_count", lambda: 1)
    assert device.resolve_device("mps").type == "mps"
    monkeypatch.setattr(torch.mps, "device_count", lambda: 0)
    with pytest.raises(heedmap.InputError, match="There is no GPU 'mps'"):
        heedmap.load("bit-patterns", "mps")


def test_explain_writes_its_file_though_the_terminal_lacks_the_characters(monkeypatch, tmp_path):
    terminal = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", terminal)
    run_heedmap(["explain", "gat-motifs", "--node", "0", "--method", "gradient", "--out", str(tmp_path / "why.json")])
    assert rb"\u2192" in terminal.buffer.getvalue()
    assert heedmap.read(tmp_path / "why.json").task == "graph"


@pytest.mark.parametrize("fetch", [lambda: planetoid("citeseer"), lambda: heedmap.load("nobody/nothing")])
def test_a_shared_servers_jobs_download_nothing(fetch, monkeypatch, tmp_path):
    monkeypatch.setenv("HEEDMAP_SHARED", "1")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("HEEDMAP_DATA", raising=False)
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: pytest.fail("a request was made"))
    with pytest.raises(heedmap.InputError, match="downloads nothing for visitors"):
        Job().start(fetch).wait()
