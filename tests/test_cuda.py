"""Every task on a GPU against its CPU result. These need no network, no data and no Streamlit."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import heedmap
from heedmap.models.tasks.chat.entailment import entailment_model
from tests.attribution.toys import unchecked
from tests.cases import all_cases
from tests.cases.chat import AGENT_TEMPLATE, ANSWER, chat_tokenizer, saved_chat, tiny_chat
from tests.cases.classify import tiny_classifier
from tests.cases.heads import ENTAILMENT
from tests.cases.large import MESSAGES, WIDE, by_hand, device_map, falls_in
from tests.support import BUNDLED

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

CASES = all_cases()
CHAT = {"messages": MESSAGES, "output": ANSWER, "support": "none"}
SOURCE = {"source": "It is old", "max_tokens": 3}


def studies(name):
    for device in ("cpu", "cuda"):
        model, inputs = CASES[name]()
        model.network.to(device)
        yield model.study(**inputs)


def assert_close(ours, expected):
    np.testing.assert_allclose(ours, expected, rtol=0, atol=2e-3 * np.abs(expected).max() + 1e-5)


@pytest.mark.parametrize("name", CASES)
def test_every_method_equals_its_cpu_result(name):
    on_cpu, on_gpu = studies(name)
    assert on_gpu.methods == on_cpu.methods
    for method in on_cpu.methods:
        options = {"steps": 32, "samples": 2}
        if method == "smoothgrad":  # each device has a generator of its own
            options["method_options"] = {"stdevs": 0}
        expected, found = (study.explain(method, check=False, **options) for study in (on_cpu, on_gpu))
        assert found.settings["device"] == "cuda"
        assert_close(found.values, expected.values)
        assert_close([target.score for target in found.targets], [target.score for target in expected.targets])


@pytest.mark.parametrize("name", CASES)
def test_refinement_checks_and_experiments_equal_their_cpu_results(name):
    on_cpu, on_gpu = studies(name)
    expected, found = (study.brief(study.explain("integrated_gradients", check=True)) for study in (on_cpu, on_gpu))
    for ours, theirs in zip(found.targets, expected.targets, strict=True):
        assert ours.converged == theirs.converged
        assert_close(ours.checks["deletion"]["random_gap"], theirs.checks["deletion"]["random_gap"])
    assert_close(
        *(study.without_units([0], "integrated_gradients", steps=32).after.values for study in (on_gpu, on_cpu))
    )
    if on_cpu.problem.internals:
        assert_close(*(list(study.head_importance().values()) for study in (on_gpu, on_cpu)))


@pytest.mark.parametrize("name", CASES)
def test_the_default_verdict_equals_its_cpu_result(name):
    expected, found = (study.explain() for study in studies(name))
    assert (found.verdict, len(found.evidence)) == (expected.verdict, len(expected.evidence))


@pytest.mark.parametrize("name", BUNDLED)
def test_auto_chooses_the_gpu(name):
    assert heedmap.load(name).device.type == "cuda"


def test_a_chunk_too_large_for_the_gpu_shrinks_and_gives_the_same_values():
    _, study = studies("classify-bert")
    eighth = torch.cuda.get_device_properties(0).total_memory // 8

    def greedy(vectors):
        if len(vectors) > 2:
            torch.empty(9 * eighth, dtype=torch.uint8, device="cuda")
        return study.problem.score(vectors)

    with study.model.running():
        problems = (replace(study.problem, score=greedy, chunk=32), study.problem)
        assert_close(*(unchecked(one, "integrated_gradients", steps=32).values for one in problems))


def assert_as_on_the_cpu(model, on_cpu):
    assert model.origin.versions == on_cpu.origin.versions
    assert model.predict(messages=MESSAGES, max_tokens=4) == on_cpu.predict(messages=MESSAGES, max_tokens=4)
    for inputs, methods in [
        (CHAT, ["auto", "key_masking", "attention"]),
        (SOURCE, ["auto", "gradient_x_input", "gradient_attention"]),
    ]:
        ours, theirs = model.study(**inputs), on_cpu.study(**inputs)
        for method in methods:
            assert_close(ours.explain(method).values, theirs.explain(method).values)
    for over in ("heads", "mlps", "residual"):
        assert_close(*(study.patch("It is red", over).values for study in (ours, theirs)))
    assert ours.explain(check=True).targets[0].checks["deletion"]


@pytest.mark.parametrize("where", ["cpu", "disk"])
def test_a_model_that_is_offloaded_from_the_gpu_equals_its_cpu_result(where, tmp_path):
    folder = saved_chat(tmp_path)
    model = heedmap.load(folder, device_map=device_map(0, **{where: ["model.embed_tokens", "model.layers.1"]}))
    assert model.device.type == "cuda" and next(model.network.parameters()).is_meta
    assert_as_on_the_cpu(model, heedmap.load(folder, device="cpu"))


@pytest.mark.parametrize("on_cpu", [["model.layers.1", "model.norm", "lm_head"], ["model.embed_tokens"]])
def test_a_model_that_runs_on_two_devices_equals_its_cpu_result(on_cpu):
    from accelerate import dispatch_model

    network, tokenizer = tiny_chat()
    # With the CPU as the main device, its modules run there and are not offloaded.
    dispatch_model(network, device_map(0, cpu=on_cpu), main_device="cpu", skip_keys=["past_key_values", "cache"])
    assert {weight.device.type for weight in network.parameters()} == {"cpu", "cuda"}
    assert_as_on_the_cpu(heedmap.wrap(network, tokenizer), heedmap.wrap(*tiny_chat()))


def test_bfloat16_chat_on_the_gpu_equals_its_cpu_result_within_rounding(tmp_path):
    network, tokenizer = tiny_chat(**WIDE)
    for part in (network.bfloat16(), tokenizer):
        part.save_pretrained(tmp_path)
    model, on_cpu = heedmap.load(tmp_path), heedmap.load(tmp_path, device="cpu")
    assert (model.network.dtype, on_cpu.network.dtype) == (torch.bfloat16, torch.float32)
    found, expected = (one.explain(**CHAT, method="occlusion") for one in (model, on_cpu))
    assert np.abs(expected.values).max() > 0.5
    assert found.values == pytest.approx(expected.values, abs=0.1 + max(found.settings["rounding"]))
    assert_close(*(one.explain(**SOURCE, method="gradient_x_input").values for one in (model, on_cpu)))


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_weights_on_the_gpu_give_the_stock_values(bits, tmp_path):
    pytest.importorskip("bitsandbytes")
    model = heedmap.load(saved_chat(tmp_path, **WIDE), bits=bits)
    stock = SimpleNamespace(network=lambda ids: on_cpu(model.network(ids.cuda())), tokenizer=chat_tokenizer())

    def on_cpu(output):
        return SimpleNamespace(logits=output.logits.cpu())

    assert model.device.type == "cuda"
    assert falls_in(model.explain(**CHAT, method="occlusion")) == pytest.approx(by_hand(stock), abs=0.05)
    assert model.explain(**SOURCE, method="gradient_x_input").values.any()


@pytest.mark.parametrize("more", [{}, {"against": "No."}])
def test_an_agents_conversation_equals_its_cpu_result(more):
    find = {"type": "function", "function": {"name": "find", "arguments": {"id": "A7"}}}
    messages = [
        {"role": "user", "content": "I am Ada. Can you find it?"},
        {"role": "tool", "content": '{"id": "A7", "items": [3, 4, 5, 6]}'},
        {"role": "assistant", "content": "<think>It is A7.</think>I will look.", "tool_calls": [find]},
    ]
    network, tokenizer = tiny_chat(template=AGENT_TEMPLATE)
    expected, found = (
        heedmap.wrap(network.to(device), tokenizer).explain(messages=messages, attention=True, **more)
        for device in ("cpu", "cuda")
    )
    assert (found.settings["device"], found.verdict) == ("cuda", expected.verdict)
    assert_close(found.values, expected.values)
    for ours, theirs in zip(found.context["sentences"], expected.context["sentences"], strict=True):
        assert ours["roles"] == pytest.approx(theirs["roles"], abs=0.01)
        assert_close(*([word["reliance"] for word in one["words"]] for one in (ours, theirs)))


def test_the_check_of_support_equals_its_cpu_result(tmp_path):
    for part in tiny_classifier(**ENTAILMENT):
        part.save_pretrained(tmp_path)
    pairs = [("the film was warm", "the film was slow"), ("slow at the start", "clever")]
    on_cpu, on_gpu = (entailment_model(str(tmp_path), torch.device(device)) for device in ("cpu", "cuda"))
    before = torch.cuda.memory_stats()["allocation.all.allocated"]
    found, expected = on_gpu.odds(pairs), on_cpu.odds(pairs)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > before
    assert_close([found[pair] for pair in pairs], [expected[pair] for pair in pairs])

    network, tokenizer = tiny_chat()
    inputs = CHAT | {"support": str(tmp_path)}
    expected, found = (
        [one["support"] for one in heedmap.wrap(network.to(device), tokenizer).explain(**inputs).context["sentences"]]
        for device in ("cpu", "cuda")
    )
    assert None not in expected and found == pytest.approx(expected, abs=1e-3)
