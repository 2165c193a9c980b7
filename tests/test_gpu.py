"""Every task on a GPU against its CPU result. These need no network, no data and no Streamlit.

`make gpu` runs them on a real one. In the ordinary suite, `test_other_machines.py` runs them on `simulated_gpu.py`.
"""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from captum import attr

import heedmap
from heedmap.attribution.catalogue import METHODS
from heedmap.models.core.device import device_of, resolve_device
from heedmap.models.embeddings.model import ModelEmbeddings
from heedmap.models.tasks.chat.entailment import entailment_model
from heedmap.models.training.loop import Run
from tests.attribution.toys import unchecked
from tests.cases import all_cases
from tests.cases.chat import AGENT_TEMPLATE, ANSWER, chat_tokenizer, saved_chat, tiny_chat
from tests.cases.classify import TEXT, tiny_classifier
from tests.cases.graph import CLASSES, FEATURES, GAT, awkward_graph, lively
from tests.cases.heads import ENTAILMENT
from tests.cases.large import MESSAGES, WIDE, by_hand, device_map, falls_in
from tests.cases.module import Packed, Seq2Seq, seq2seq_inputs
from tests.cases.recipes import RECIPES
from tests.support import BUNDLED

GPU = resolve_device("auto").type
pytestmark = pytest.mark.skipif(GPU == "cpu", reason="needs a GPU")
on_cuda = pytest.mark.skipif(GPU != "cuda", reason="needs a CUDA GPU")
on_apple = pytest.mark.skipif(GPU == "cuda", reason="needs Apple's GPU")

CASES = all_cases()
# The simulation runs each operation through Python, so the longest work is done only on the last case of each module.
SOME_CASES = list({name.partition("-")[0]: name for name in CASES}.values() if GPU == "simulated" else CASES)
CHAT = {"messages": MESSAGES, "output": ANSWER, "support": "none"}
SOURCE = {"source": "It is old", "max_tokens": 3}


@cache
def studies(name):
    (on_cpu, inputs), (on_gpu, _) = CASES[name](), CASES[name]()
    on_gpu.network.to(GPU)
    return on_cpu.study(**inputs), on_gpu.study(**inputs)


def assert_close(ours, expected):
    np.testing.assert_allclose(ours, expected, rtol=0, atol=2e-3 * np.abs(expected).max() + 1e-5)


@pytest.mark.parametrize("name", CASES)
def test_every_method_equals_its_cpu_result(name):
    on_cpu, on_gpu = studies(name)
    assert on_gpu.methods == on_cpu.methods
    for method in on_cpu.methods:
        if name not in SOME_CASES and METHODS[method].is_sampled:
            continue
        options = {"steps": 4, "samples": 2}
        if method == "smoothgrad":  # each device has a generator of its own
            options["method_options"] = {"stdevs": 0}
        expected, found = (study.explain(method, check=False, **options) for study in (on_cpu, on_gpu))
        assert found.settings["device"] == GPU
        assert_close(found.values, expected.values)
        assert_close([target.score for target in found.targets], [target.score for target in expected.targets])


@pytest.mark.parametrize("name", SOME_CASES)
def test_refinement_checks_and_experiments_equal_their_cpu_results(name):
    on_cpu, on_gpu = studies(name)
    expected, found = (study.brief(study.explain("integrated_gradients", check=True)) for study in (on_cpu, on_gpu))
    for ours, theirs in zip(found.targets, expected.targets, strict=True):
        assert ours.converged == theirs.converged
        assert_close(ours.checks["deletion"]["random_gap"], theirs.checks["deletion"]["random_gap"])
    assert_close(*(study.without_units([0], "gradient_x_input").after.values for study in (on_gpu, on_cpu)))


@pytest.mark.parametrize("name", CASES)
def test_heads_patching_and_the_lens_equal_their_cpu_results(name):
    both = on_cpu, on_gpu = studies(name)
    assert on_gpu.inside == on_cpu.inside
    if on_cpu.problem.internals:
        assert_close(*(list(study.head_importance().values()) for study in both))
    without = on_cpu.problem.free_units[:2]
    for over in on_cpu.inside:
        assert_close(
            *((one.lens() if over == "lens" else one.patch(over=over, without=without)).values for one in both)
        )


@pytest.mark.parametrize(
    ("name", "method", "options"),
    [
        ("classify-bert", attr.LayerConductance, {"layer": "bert.encoder.layer.0", "n_steps": 4}),
        ("classify-bert", attr.LayerFeatureAblation, {"layer": "bert.embeddings"}),
        ("classify-bert", attr.DeepLift, {}),
        ("classify-bert", attr.Lime, {"n_samples": 16}),
        ("heads-image", attr.LayerGradCam, {"layer": "vit.embeddings.patch_embeddings.projection"}),
    ],
)
def test_a_captum_class_equals_its_cpu_result(name, method, options):
    assert_close(*(study.explain(method, check=False, method_options=options).values for study in studies(name)))


@pytest.mark.parametrize("name", SOME_CASES)
def test_a_short_search_equals_its_cpu_result(name, monkeypatch):
    for setting, value in {"removal.cache.QUICK_WORK": 0, "methods.removal.QUICK_WORK": 0}.items():
        monkeypatch.setattr(f"heedmap.attribution.{setting}", value)
    monkeypatch.setattr("heedmap.attribution.methods.removal._FEWEST_VALUES", 3)
    expected, found = (study.explain() for study in studies(name))
    assert "rough_passes" in found.settings
    assert_close(found.values, expected.values)
    assert found.verdict == expected.verdict


@pytest.mark.parametrize("name", CASES)
def test_the_verdicts_on_our_values_and_on_a_users_equal_their_cpu_results(name):
    expected, found = (study.explain() for study in studies(name))
    assert (found.verdict, len(found.evidence)) == (expected.verdict, len(expected.evidence))
    assert len({study.judge(expected.values).verdict for study in studies(name)}) == 1


def test_methods_and_baselines_are_compared_as_on_the_cpu():
    expected, found = (one.compare_baselines(one.compare(one.explain())).experiments for one in studies("risk-last"))
    assert found.keys() == expected.keys() and found.get("not_compared") == expected.get("not_compared")
    assert {row["method"] for row in found["comparison"]} == {row["method"] for row in expected["comparison"]}


@pytest.mark.parametrize("name", BUNDLED)
def test_auto_chooses_the_gpu(name):
    assert heedmap.load(name).device.type == GPU


@on_apple
def test_auto_leaves_apples_gpu_to_the_main_thread():
    with ThreadPoolExecutor() as pool:
        assert pool.submit(heedmap.load, "bit-patterns").result().device.type == "cpu"


@on_apple
def test_different_networks_take_turns_on_apples_gpu():
    first, second = heedmap.load("bit-patterns"), heedmap.load("bit-patterns")
    expected = second.predict("0 1")
    with ThreadPoolExecutor() as pool:
        with first.running():
            waiting = pool.submit(second.predict, "0 1")
            assert not wait([waiting], timeout=0.5).done
        assert waiting.result() == expected


def packed(device):
    return Packed(), {"tokens": torch.tensor([[3, 4, 5, 6, 0]], device=device), "lengths": torch.tensor([4])}


def masked(device):
    return Seq2Seq(), {name: value.to(device) for name, value in seq2seq_inputs().items()}


@pytest.mark.parametrize(
    ("build", "example_on", "other"),
    [
        (packed, GPU, {"tokens": [1, 2, 3, 0]}),
        (packed, "cpu", {"tokens": [1, 2, 3, 0], "lengths": [3]}),
        (masked, GPU, {"src": [3, 4, 0, 0], "tgt": [1, 2]}),
    ],
)
def test_a_module_that_is_on_the_gpu_is_run_there_with_each_argument_where_it_belongs(build, example_on, other):
    def results(device, example_on):
        torch.manual_seed(0)
        network, example = build(example_on)
        model = heedmap.wrap(network.to(device), example=example, returns="logits")
        assert model.network is network and model.device.type == device
        return [model.explain(**example).values, model.explain(**other, method="gradient_x_input").values]

    for found, expected in zip(results(GPU, example_on), results("cpu", "cpu"), strict=True):
        assert_close(found, expected)


def test_a_graph_network_takes_a_graph_that_is_on_the_gpu():
    found, expected = (
        heedmap.wrap(lively(GAT(FEATURES, 8, 2, len(CLASSES))).to(device), class_names=CLASSES)
        .explain(graph=awkward_graph().to(device), node=0)
        .values
        for device in (GPU, "cpu")
    )
    assert_close(found, expected)


def test_a_words_vectors_through_the_layers_equal_their_cpu_results():
    found, expected = (ModelEmbeddings(one.model).journey("film", [TEXT]) for one in studies("classify-bert")[::-1])
    assert_close(found.vectors, expected.vectors)


def test_a_batch_and_its_findings_equal_their_cpu_results(tmp_path):
    for part in tiny_classifier():
        part.save_pretrained(tmp_path / "model")
    random = np.random.default_rng(0)
    rows = [{"text": " ".join(random.choice(TEXT.split()[:5], 3, replace=False))} for _ in range(24)]
    settings = {"method": "occlusion", "check": False, "heads": "none", "workers": 1}
    found, expected = (
        heedmap.batch(tmp_path / "model", rows, tmp_path / device, **settings, device=device) for device in (GPU, "cpu")
    )
    assert found.explanation(0).settings["device"] == GPU and found.manifest["failed"] == 0
    assert_close(*(one.table()["score"].to_numpy() for one in (found, expected)))
    ours, theirs = (one.findings().sort_values("pattern") for one in (found, expected))
    assert len(theirs) and list(ours["pattern"]) == list(theirs["pattern"])
    assert_close(ours["effect"], theirs["effect"])


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_trains_as_on_the_cpu(name):
    runs = [Run(RECIPES[name](device)) for device in (GPU, "cpu")]
    found, expected = (run.train() for run in runs)
    assert device_of(runs[0].recipe.network).type == GPU and found.weights.keys() == expected.weights.keys()
    # A real GPU has a generator of its own for dropout, and may train in bfloat16.
    ours, theirs = ([report.loss for report in run.progress.history] for run in runs)
    assert ours == pytest.approx(theirs, rel=1e-3 if GPU == "simulated" else 0.3)


def test_a_run_that_was_stopped_on_the_gpu_goes_on_there_and_saves_its_model(tmp_path):
    first = Run(RECIPES["seq2seq"](GPU), tmp_path)
    first.train(should_stop=lambda: bool(first.progress.history))
    resumed, whole = Run(RECIPES["seq2seq"](GPU), tmp_path), Run(RECIPES["seq2seq"](GPU))
    assert len(resumed.progress.history) == 1
    torch.testing.assert_close(resumed.train().weights, whole.train().weights, rtol=0, atol=1e-3)
    assert heedmap.load(tmp_path).device.type == GPU


@on_cuda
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


def test_a_chat_model_equals_its_cpu_result(tmp_path):
    folder = saved_chat(tmp_path)
    model = heedmap.load(folder)
    assert model.device.type == GPU
    assert_as_on_the_cpu(model, heedmap.load(folder, device="cpu"))


@on_cuda
@pytest.mark.parametrize("where", ["cpu", "disk"])
def test_a_model_that_is_offloaded_from_the_gpu_equals_its_cpu_result(where, tmp_path):
    folder = saved_chat(tmp_path)
    model = heedmap.load(folder, device_map=device_map(0, **{where: ["model.embed_tokens", "model.layers.1"]}))
    assert model.device.type == "cuda" and next(model.network.parameters()).is_meta
    assert_as_on_the_cpu(model, heedmap.load(folder, device="cpu"))


@on_cuda
@pytest.mark.parametrize("on_cpu", [["model.layers.1", "model.norm", "lm_head"], ["model.embed_tokens"]])
def test_a_model_that_runs_on_two_devices_equals_its_cpu_result(on_cpu):
    from accelerate import dispatch_model

    network, tokenizer = tiny_chat()
    # With the CPU as the main device, its modules run there and are not offloaded.
    dispatch_model(network, device_map(0, cpu=on_cpu), main_device="cpu", skip_keys=["past_key_values", "cache"])
    assert {weight.device.type for weight in network.parameters()} == {"cpu", "cuda"}
    assert_as_on_the_cpu(heedmap.wrap(network, tokenizer), heedmap.wrap(*tiny_chat()))


@on_cuda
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


@on_cuda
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
        for device in ("cpu", GPU)
    )
    assert (found.settings["device"], found.verdict) == (GPU, expected.verdict)
    assert_close(found.values, expected.values)
    for ours, theirs in zip(found.context["sentences"], expected.context["sentences"], strict=True):
        assert ours["roles"] == pytest.approx(theirs["roles"], abs=0.01)
        assert_close(*([word["reliance"] for word in one["words"]] for one in (ours, theirs)))


def test_the_check_of_support_equals_its_cpu_result(tmp_path):
    for part in tiny_classifier(**ENTAILMENT):
        part.save_pretrained(tmp_path)
    pairs = [("the film was warm", "the film was slow"), ("slow at the start", "clever")]
    on_cpu, on_gpu = (entailment_model(str(tmp_path), torch.device(device)) for device in ("cpu", GPU))
    assert device_of(on_gpu._network).type == GPU
    found, expected = on_gpu.odds(pairs), on_cpu.odds(pairs)
    assert_close([found[pair] for pair in pairs], [expected[pair] for pair in pairs])

    network, tokenizer = tiny_chat()
    inputs = CHAT | {"support": str(tmp_path)}
    expected, found = (
        [one["support"] for one in heedmap.wrap(network.to(device), tokenizer).explain(**inputs).context["sentences"]]
        for device in ("cpu", GPU)
    )
    assert None not in expected and found == pytest.approx(expected, abs=1e-3)
