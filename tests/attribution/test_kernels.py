"""Whichever kernel a processor is given, every number is the stock library's, and the network is as it was."""

import threading

import pytest
import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

import heedmap
from heedmap.attribution import kernels
from tests.cases import all_cases
from tests.cases.chat import ANSWER, DOCUMENTS, QUESTION, tiny_chat

CASES = all_cases()
needs_onednn = pytest.mark.skipif(kernels.speeds().onednn in (0, 1), reason="needs torch's oneDNN kernels")


@pytest.fixture
def speeds(monkeypatch):
    """speeds(onednn, bfloat16) stands for a processor, on which even the smallest layer is large enough."""
    monkeypatch.setattr(kernels, "LEAST_WEIGHTS", 1)
    return lambda *measured: monkeypatch.setattr(kernels, "speeds", lambda: kernels.Speeds(*measured))


@pytest.fixture
def products(monkeypatch):
    """A list that grows at each product of oneDNN's."""
    calls, real = [], kernels._onednn
    monkeypatch.setattr(kernels, "_onednn", lambda *given: calls.append(1) or real(*given))
    return calls


def layers():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(12, 20), nn.Tanh(), Conv1D(9, 20), nn.Linear(9, 5, bias=False)).requires_grad_(False)


@needs_onednn
@pytest.mark.parametrize("method", ["auto", "integrated_gradients", "gradient_x_input"])
@pytest.mark.parametrize("case", ["qa-qa-bert", "seq2seq-t5", "seq2seq-gpt2", "heads-image"])
def test_onednn_gives_the_stock_kernels_values(case, method, speeds, products):
    model, inputs = CASES[case]()
    speeds(1, 1)
    products.clear()
    stock = model.explain(**inputs, method=method, check=False, steps=4)
    assert not products
    speeds(2, 1)
    ours = model.explain(**inputs, method=method, check=False, steps=4)
    assert products
    assert ours.values == pytest.approx(stock.values, abs=1e-4 * max(abs(stock.values).max(), 1))


@needs_onednn
def test_onednn_serves_a_chat_model(speeds, products):
    model, inputs = heedmap.wrap(*tiny_chat()), {"question": QUESTION, "passage": DOCUMENTS, "output": ANSWER}
    speeds(1, 1)
    stock = model.explain(**inputs)
    products.clear()
    speeds(2, 1)
    assert model.explain(**inputs).values == pytest.approx(stock.values, abs=1e-3)
    assert products


@needs_onednn
def test_weights_that_are_being_trained_keep_their_gradients(speeds):
    speeds(2, 1)
    network = layers().requires_grad_()
    with kernels.fastest():
        network(torch.randn(8, 12)).sum().backward()
    assert all(weight.grad.any() for weight in network.parameters())


@pytest.mark.parametrize(
    ("measured", "is_rough"), [((1, 1), False), ((1.05, 2), True), ((2, 2.2), False), ((2, 3.5), True), ((0, 0), False)]
)
def test_bfloat16_is_used_only_where_it_clearly_beats_the_best_float32(measured, is_rough, speeds):
    speeds(*measured)
    assert (kernels.roughly() is not None) == is_rough


def test_a_rough_pass_is_near_and_changes_neither_the_network_nor_another_thread(speeds):
    speeds(2, 4)
    network, vectors, elsewhere = layers(), torch.randn(2, 8, 12), []
    exact, weights = network(vectors), [weight.clone() for weight in network.parameters()]
    with kernels.roughly()(), kernels.fastest():
        rough = network(vectors)
        thread = threading.Thread(target=lambda: elsewhere.append(network(vectors)))
        thread.start()
        thread.join()
    assert rough.dtype == torch.float32
    assert 0 < (rough - exact).abs().max() < 0.03 * exact.abs().max()
    assert torch.equal(elsewhere[0], exact)
    assert torch.equal(network(vectors), exact)
    assert all(map(torch.equal, network.parameters(), weights))


def test_rows_share_the_places_before_a_change(speeds):
    network, rows, sizes = layers(), torch.randn(1, 6, 12).repeat(3, 1, 1), []
    rows[0, 2:], rows[2, 5:] = torch.randn(4, 12), torch.randn(1, 12)

    class Counting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is nn.functional.linear:
                sizes.append(len(args[0]))
            return func(*args, **kwargs or {})

    with Counting(), kernels.SharedRows(3, shared=1):
        shared = network(rows)
    assert sizes == [4 + 6 + 1] * 2
    assert torch.allclose(shared, network(rows), atol=1e-6)


@pytest.mark.parametrize("case", ["seq2seq-gpt2", "seq2seq-llama", "seq2seq-t5"])
def test_shared_places_leave_a_generators_values_as_they_were(case, monkeypatch):
    model, inputs = CASES[case]()
    inputs = {**inputs, "baseline": "delete", "method": "occlusion", "check": False}
    apart = model.explain(**inputs)
    monkeypatch.setattr(kernels, "LEAST_WEIGHTS", 1)
    assert model.explain(**inputs).values == pytest.approx(apart.values, abs=1e-4)


def test_the_choice_can_be_turned_off(monkeypatch):
    monkeypatch.setenv("HEEDMAP_KERNELS", "stock")
    assert kernels.speeds.__wrapped__() == (1, 1)
    monkeypatch.setenv("HEEDMAP_KERNELS", "quick")
    with pytest.raises(heedmap.InputError, match="HEEDMAP_KERNELS"):
        kernels.speeds.__wrapped__()
