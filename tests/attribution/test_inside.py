"""Patching and the lens, against plain hooks on the stock networks."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import GAT

import heedmap
from benchmarks.patching_circuit import ROLES
from benchmarks.patching_inputs import prompts
from benchmarks.patching_speed import study_of
from heedmap.attribution.internals.heads import head_importance
from tests.cases import all_cases, classify, qa, seq2seq

CLEAN, CORRUPTED, THIRD = "The old bridge opened today.", "The alte bridge opened sie.", "The die Bahn opened er."
CASES = all_cases()


@dataclass
class Stock:
    """A tiny model, and where each part of each of its stacks is, as its own source code lays them out."""

    model: object
    inputs: dict
    texts: tuple
    paths: dict  # over -> stack -> a module's path; a head's output is what enters that module
    heads: int

    @property
    def study(self):
        return self.model.study(**self.inputs, **self.changed(0))

    def changed(self, text):
        return {"text" if "label" in self.inputs else "source": self.texts[text]}

    def logits(self, text):
        tokenizer, network = self.model.tokenizer, self.model.network
        ids = tokenizer(self.texts[text], return_tensors="pt").input_ids
        if "label" in self.inputs:
            return network.eval()(ids).logits[0]
        if network.config.is_encoder_decoder:
            return network(ids, decoder_input_ids=torch.tensor([[0, self.token("die")]])).logits[0, -1]
        return network(torch.cat([ids, torch.tensor([[self.token(" die")]])], dim=1)).logits[0, -1]

    def token(self, text):
        return self.model.tokenizer.encode(text, add_special_tokens=False)[0]

    def score(self, text):
        logits = self.logits(text)
        if "label" in self.inputs:
            return (logits[1] - logits[[0, 2]].logsumexp(0)).item()
        return (logits[self.token(" alte")] - logits[self.token(" sie")]).item()

    def module(self, over, unit):
        return self.model.network.get_submodule(self.paths[over][unit.stack].format(unit.layer))

    def activation(self, over, unit, text):
        seen = []
        hook = lambda _, inputs, output: seen.append(inputs[0] if over == "heads" else states_of(output))  # noqa: E731
        with self.module(over, unit).register_forward_hook(hook):
            self.score(text)
        return seen[0]

    def fall(self, over, units, donor):
        """`donor(unit)` is the activation that each of the units takes its part from."""
        with ExitStack() as hooks:
            for unit, given in [(unit, donor(unit)) for unit in units]:
                hooks.enter_context(self._patch(over, unit, given))
            patched = self.score(0)
        return self.score(0) - patched

    def _patch(self, over, unit, given):
        def head(_, inputs):
            merged = inputs[0].clone().unflatten(-1, (self.heads, -1))
            merged[:, :, unit.head] = given.unflatten(-1, (self.heads, -1))[:, :, unit.head]
            return merged.flatten(2)

        def position(_module, _inputs, output):
            states_of(output)[:, unit.position] = given[:, unit.position]

        module = self.module(over, unit)
        return module.register_forward_pre_hook(head) if over == "heads" else module.register_forward_hook(position)


def states_of(output):
    return output[0] if isinstance(output, tuple) else output


def one_stack(stack, layer, heads, mlp):
    return {"heads": {stack: layer + heads}, "mlps": {stack: layer + mlp}, "residual": {stack: layer}}


@cache
def stock(name):
    texts, decoder = (CLEAN, CORRUPTED, THIRD), "Decoder self-attention"
    written = {"output": "die alte", "token": "alte", "contrast": "sie"}
    if name == "bert":
        paths = one_stack("Self-attention", "bert.encoder.layer.{}", ".attention.output.dense", ".output.dense")
        texts = ("the film was warm", "the start was slow", "at film and warm")
        return Stock(heedmap.wrap(*classify.tiny_classifier()), {"label": "LABEL_1"}, texts, paths, 2)
    if name == "gpt2":
        return Stock(seq2seq.gpt2(), written, texts, one_stack(decoder, "transformer.h.{}", ".attn.c_proj", ".mlp"), 2)
    if name == "llama":
        return Stock(
            seq2seq.llama(), written, texts, one_stack(decoder, "model.layers.{}", ".self_attn.o_proj", ".mlp"), 4
        )
    paths = one_stack(
        "Encoder self-attention", "encoder.block.{}", ".layer.0.SelfAttention.o", ".layer.1.DenseReluDense"
    )
    for over, more in one_stack(
        decoder, "decoder.block.{}", ".layer.0.SelfAttention.o", ".layer.2.DenseReluDense"
    ).items():
        paths[over] |= more
    paths["heads"]["Cross-attention"] = "decoder.block.{}.layer.1.EncDecAttention.o"
    return Stock(seq2seq.t5(), written, texts, paths, 2)


@pytest.fixture(autouse=True)
def every_product_is_shared(monkeypatch):
    monkeypatch.setattr("heedmap.attribution.kernels.LEAST_WEIGHTS", 1)


@pytest.mark.parametrize("over", ["heads", "mlps", "residual"])
@pytest.mark.parametrize("name", ["gpt2", "llama", "bert", "t5"])
@torch.no_grad()
def test_exact_values_equal_those_of_plain_hooks(name, over):
    own = stock(name)

    result = own.study.patch(corrupted=own.changed(1), over=over, exact=True)

    expected = [own.fall(over, [unit], lambda unit: own.activation(over, unit, 1)) for unit in result.units]
    assert {unit.stack for unit in result.units} == set(own.paths[over]) and max(map(abs, expected)) > 1e-3
    assert result.values[:, 0] == pytest.approx(expected, abs=2e-5)
    assert result.targets[0].baseline_score == pytest.approx(own.score(1), abs=1e-5)


@pytest.mark.parametrize("over", ["heads", "mlps", "residual"])
def test_the_quick_route_measures_its_strongest_values_and_says_which(over, monkeypatch):
    monkeypatch.setattr("heedmap.attribution.internals.patching.CONFIRMED", 3)
    study = stock("llama").study

    quick, exact = (study.patch(CORRUPTED, over, exact) for exact in (False, True))

    measured = np.array([unit.measured for unit in quick.units])
    assert measured[np.argsort(-abs(quick.values[:, 0]))[:3]].all() and not measured.all()
    assert quick.values[measured] == pytest.approx(exact.values[measured], abs=1e-5)
    assert np.corrcoef(quick.values[~measured, 0], exact.values[~measured, 0])[0, 1] > 0.5


@torch.no_grad()
def test_heads_patched_together_and_ablated_equal_plain_hooks():
    own = stock("gpt2")
    study, others = own.study, [own.changed(1), own.changed(2)]
    units = study.patch(CORRUPTED).units

    def taken(text):
        return lambda unit: own.activation("heads", unit, text)

    together = study.patch_together([(0, 1), 2], CORRUPTED)
    assert together["falls"][0] == pytest.approx(own.fall("heads", units[1:3], taken(1)), abs=1e-5)
    assert together["shares"][0] == pytest.approx(together["falls"][0] / (own.score(0) - own.score(1)), abs=1e-4)
    expected = {
        ("resample", 2): lambda unit: (own.fall("heads", [unit], taken(1)) + own.fall("heads", [unit], taken(2))) / 2,
        ("mean", 2): lambda unit: own.fall("heads", [unit], lambda unit: (taken(1)(unit) + taken(2)(unit)) / 2),
        ("mean", 0): lambda unit: own.fall("heads", [unit], lambda unit: taken(0)(unit).mean(1, keepdim=True)),
    }
    for (ablation, count), fall in expected.items():
        found = study.head_importance(ablation, others[:count])
        assert list(found) == list(study.head_importance())
        assert [falls[0] for falls in found.values()] == pytest.approx(list(map(fall, units)), abs=1e-5)
    assert study.head_importance() == study.head_importance("mean") != study.head_importance("zero")
    with pytest.raises(heedmap.InputError, match="Reference 1, counted from 0, is not as long"):
        study.head_importance("resample", [CORRUPTED, "The bridge."])
    with pytest.raises(heedmap.InputError, match=r"no part at \(9, 0\)"):
        study.patch_together([(9, 0)], CORRUPTED)


@torch.no_grad()
def test_the_lens_reads_each_layer_through_the_final_norm():
    own = stock("gpt2")
    network, alte = own.model.network, own.token(" alte")

    result = own.study.lens()

    assert {unit.layer for unit in result.units} == {0, 1} and result.units[-1].position == result.context["position"]
    for unit, value in zip(result.units, result.values[:, 0], strict=True):
        states = own.activation("residual", unit, 0)[0, unit.position]
        probabilities = network.lm_head(network.transformer.ln_f(states)).softmax(dim=0)
        assert value == pytest.approx(probabilities[alte].item(), abs=1e-6)
        assert unit.rank == (probabilities > probabilities[alte]).sum() + 1
        assert unit.top_probabilities == pytest.approx(probabilities.topk(5).values.tolist(), abs=1e-6)


@pytest.mark.parametrize("name", ["llama", "bert", "t5"])
@torch.no_grad()
def test_the_last_layer_of_the_lens_is_the_models_output(name):
    own = stock(name)
    assert own.study.lens(top=3).units[-1].top_probabilities == pytest.approx(
        own.logits(0).softmax(dim=0).topk(3).values.tolist(), abs=1e-6
    )


@pytest.mark.parametrize("name", CASES)
def test_every_part_on_offer_can_be_patched_saved_and_drawn(name, tmp_path):
    """Once a first layer's every position is patched, nothing of the input is left: the fall is the whole change."""
    model, inputs = CASES[name]()
    study = model.study(**inputs)
    without = range(0, len(study.problem.units), 2)
    for over in study.inside:
        result = study.lens() if over == "lens" else study.patch(over=over, without=without)
        assert result.values.any()
        again = heedmap.read(heedmap.export(result, tmp_path / "inside.json"))
        assert again.units == result.units and heedmap.export(again, tmp_path / "inside.html").stat().st_size
        if over == "residual":
            first = {unit.stack: unit.layer for unit in reversed(result.units)}
            parts = [at for at, unit in enumerate(result.units) if unit.layer == first[unit.stack]]
            falls = [target.score - target.baseline_score for target in result.targets]
            assert study.patch_together(parts, over=over, without=without)["falls"] == pytest.approx(falls, abs=1e-3)
    if not study.inside:
        with pytest.raises(heedmap.InputError, match="could be found and confirmed"):
            study.patch(without=[0])


@pytest.mark.parametrize(
    ("name", "offered"), [("qa-qanet", 4), ("qa-qa-roberta", 4), ("seq2seq-transformer", 4), ("module-transformer", 1)]
)
def test_what_is_on_offer(name, offered):
    model, inputs = CASES[name]()
    assert model.study(**inputs).inside == ["heads", "mlps", "residual", "lens"][:offered]


@torch.no_grad()
def test_a_graph_networks_heads_equal_plain_hooks():
    torch.manual_seed(0)
    network = GAT(3, 8, num_layers=2, out_channels=2, heads=2).eval()
    edges = torch.tensor([[0, 1, 1, 2, 2, 3], [1, 0, 2, 1, 3, 2]])
    graph, other = (Data(torch.randn(4, 3), edges) for _ in range(2))
    study = heedmap.wrap(network, returns="logits").study(graph=graph, node=1, label=0)

    def log_odds(data, unit=None, donor=None):
        seen = []

        def swap(_layer, _inputs, gathered):
            seen.append(gathered.clone())
            if donor is not None:
                gathered[:, unit.head] = donor[:, unit.head]

        with network.convs[unit.layer].register_propagate_forward_hook(swap):
            logits = network(data.x, data.edge_index)[1]
        return (logits[0] - logits[1]).item(), seen[0]

    result = study.patch(corrupted={"graph": other}, exact=True)

    patched = [log_odds(graph, unit, log_odds(other, unit)[1])[0] for unit in result.units]
    assert len(patched) == 4 and result.targets[0].score - result.values[:, 0] == pytest.approx(patched, abs=1e-5)
    with pytest.raises(heedmap.InputError, match="node 3 is in only one"):
        study.patch(corrupted={"without": [[3, 2]]})


@pytest.mark.parametrize(("maps", "columns"), [("Context to question", [1, 2]), ("Question to context", [3])])
@torch.no_grad()
def test_a_qanet_head_that_is_switched_off_loses_its_own_slice_of_the_projection(maps, columns):
    """The projection reads [c, a, c * a, c * b]. Zeroing the first map would take b, the other head's output, too."""
    inputs = {"question": "When?", "passage": "It opened in 1932.", "answer": "1932"}
    study, cut, head = qa.qanet().study(**inputs), qa.qanet(), heedmap.Head(maps, 0, 0)
    cut.network.model_projection.weight.unflatten(1, (4, -1))[:, columns] = 0

    before, after = study.problem.scores.item(), cut.problem(**inputs).scores.item()

    assert abs(before - after) > 1e-3
    assert study.without_heads([head])[1] == pytest.approx([after], abs=1e-5)
    assert study.head_importance("zero")[head] == pytest.approx([before - after], abs=1e-5)


def test_an_answer_is_still_explained_where_the_corrupted_passage_lacks_it():
    study = qa.qanet().study(question="When?", passage="It opened in 1932.", answer="1932")
    result = study.patch(corrupted={"passage": "It opened in the."}, over="residual", exact=True)
    assert result.targets[0].score != result.targets[0].baseline_score
    assert [unit.explained for unit in study.lens().units[-2:]] == ["1932", "1932"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"corrupted": "The old Bahn er opened today."},
            "After “old”.*“bridge” \\(1 token\\).*“Bahn” “er” \\(2 tokens",
        ),
        ({"corrupted": {"source": CORRUPTED, "output": "er"}}, "can differ in source, and not in output"),
        ({"corrupted": CORRUPTED, "over": "neurons"}, "heads, mlps"),
        ({}, "needs a second input"),
    ],
)
def test_a_bad_request_names_its_fault(arguments, message):
    with pytest.raises(heedmap.InputError, match=message):
        stock("gpt2").study.patch(**arguments)


def test_a_batch_averages_over_its_pairs(tmp_path):
    own = stock("gpt2")
    pairs = [(CLEAN, CORRUPTED), (THIRD, CLEAN), ("The old", "The alte"), (CLEAN, "The")]
    table = tmp_path / "pairs.csv"
    table.write_text("source,corrupted\n" + "\n".join(map(",".join, pairs)))

    def run(over):
        settings = {"method": "gradient", "patching": over, "exact_patching": True}
        return heedmap.batch(own.model, table, tmp_path / over, **settings, **own.inputs)

    def mean(over, count):
        studies = [(own.model.study(source=source, **own.inputs), other) for source, other in pairs[:count]]
        return np.mean([study.patch(other, over, exact=True).values for study, other in studies], axis=0)

    heads, states = run("heads"), run("residual").patching()
    assert "do not line up" in heads.first_failure()["error"]
    assert heads.patching().values == pytest.approx(mean("heads", 3), abs=1e-5)
    assert states.values == pytest.approx(mean("residual", 2), abs=1e-5) and "left out: 1" in states.warnings[0]


def test_the_default_ablation_and_a_batchs_estimate_of_it_find_the_circuit(hub_model):
    prompt = prompts()[0]
    study = study_of(hub_model("openai-community/gpt2"), prompt)
    with study.model.running():
        estimates = head_importance(study.problem, exact=False).numpy()

    def in_circuit(falls):
        return sum(f"{head // 12}.{head % 12}" in ROLES for head in np.argsort(-np.abs(falls)[:, 0])[:10])

    default, zero = (np.array(list(study.head_importance(*named).values())) for named in ((), ("zero",)))
    assert in_circuit(default) >= 8 > in_circuit(zero)
    assert np.corrcoef(estimates.T, default.T)[0, 1] > max(0.8, np.corrcoef(estimates.T, zero.T)[0, 1])


def test_a_head_with_one_position_has_no_mean_and_is_switched_off():
    study = seq2seq.t5().study(source=seq2seq.SOURCE, token=0)
    default, zero = study.head_importance(), study.head_importance("zero")
    for head, falls in default.items():
        assert (falls == pytest.approx(zero[head], abs=1e-6)) != head.maps.startswith("Encoder")


def test_a_shifted_stretch_is_refused_and_a_change_of_order_is_not():
    study = seq2seq.gpt2().study(source="The old bridge open today die", output=" sie")
    with pytest.raises(heedmap.InputError, match="a stretch has shifted"):
        study.patch("The er old bridge open today")
    assert study.patch("The die old bridge open today").values.any()
