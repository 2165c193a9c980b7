"""Attention as other people write it. Each map is held to the weights that the network itself forms."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import heedmap
from heedmap.models.tasks.module import model as module_task
from tests.cases.module import Seq2Seq, seq2seq_inputs

IDS = torch.tensor([[3, 1, 4, 7, 5, 9]])
WORDS = list("abcdefghijkl")
ROLLED = {"attention", "attention_rollout", "gradient_attention"}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Mixer(nn.Module):
    """`mix(q, k, v)` takes [batch, head, position, width], and gives the same with its weights."""

    def __init__(self, mix):
        super().__init__()
        self.qkv, self.mix = nn.Linear(8, 24), mix

    def forward(self, states):
        mixed, self.weights = self.mix(*self.qkv(states).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4))
        return mixed.transpose(1, 2).flatten(2)


class Stack(nn.Module):
    def __init__(self, *layers, residual=True, before=None, read=lambda states: states[:, -1]):
        super().__init__()
        self.embedding, self.layers, self.head = nn.Embedding(12, 8), nn.ModuleList(layers), nn.Linear(8, 3)
        self.residual, self.before, self.read = residual, before or nn.Identity(), read

    def forward(self, tokens):
        states = self.before(self.embedding(tokens))
        for layer in self.layers:
            states = states + layer(states) if self.residual else layer(states)
        return self.head(self.read(states)).softmax(dim=-1)


class Lambda(nn.Module):
    def __init__(self, run, *parts):
        super().__init__()
        self.run, self.parts = run, nn.ModuleList(parts)

    def forward(self, x):
        return self.run(x, *self.parts)


def causal(logits, fill=-torch.inf):
    return logits.masked_fill(torch.ones(logits.shape[-2:]).triu(1) > 0, fill)


def by_matmul(q, k, v):
    weights = functional.dropout(functional.softmax(causal(q @ k.mT / 2, -1e9), dim=-1), 0.5, training=False)
    return weights @ v, weights


def by_einsum(q, k, v):
    weights = torch.einsum("bhiw,bhjw->bijh", q, k).softmax(2)
    return torch.einsum("bijh,bhjw->bhiw", weights, v), weights.permute(0, 3, 1, 2)


def by_bmm(q, k, v):
    weights = nn.Softmax(dim=2)(torch.bmm(q.flatten(0, 1), k.flatten(0, 1).transpose(1, 2)))
    return torch.bmm(weights, v.flatten(0, 1)).unflatten(0, (-1, 2)), weights.unflatten(0, (-1, 2))


def fused(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True), causal(q @ k.mT / 2).softmax(-1)


def grouped(q, k, v):
    mixed = functional.scaled_dot_product_attention(q, k[:, :1], v[:, :1], scale=0.3, enable_gqa=True)
    return mixed, (q @ k[:, :1].mT * 0.3).softmax(-1)


def study_of(network, **inputs):
    inputs = inputs or {"tokens": IDS}
    return heedmap.wrap(network, example=inputs, vocabulary=WORDS).study(**inputs)


def rolled(stack, start):
    for weights in reversed(stack):
        start = (start + start @ weights[0].mean(dim=0).detach()) / 2
    return start.numpy()


@pytest.mark.parametrize("mix", [by_matmul, by_einsum, by_bmm, fused, grouped])
def test_maps_rollout_and_switched_heads_equal_the_networks_own(mix):
    network = Stack(Mixer(mix), Mixer(mix))
    study = study_of(network)
    result, raw = study.explain("attention_rollout"), study.explain("attention")
    (maps,) = result.attention
    _, (score,) = study.without_heads([heedmap.Head(maps.name, 0, 1)])

    network(IDS)
    own = [layer.weights for layer in network.layers]
    assert (maps.name, maps.layers, maps.key.labels) == ("layers.*", ("layers.0", "layers.1"), list("dbehfj"))
    for (layer, head), weights in maps.heads.items():
        np.testing.assert_allclose(weights, own[layer][0, head].detach(), atol=1e-6)
    np.testing.assert_allclose(result.values[:, 0], rolled(own, torch.eye(6)[-1]), atol=1e-6)
    np.testing.assert_allclose(raw.values[:, 0], own[1][0, :, -1].mean(dim=0).detach(), atol=1e-6)
    network.layers[0].mix = lambda *qkv: (mix(*qkv)[0] * torch.tensor([1.0, 0.0])[:, None, None], None)
    assert score == pytest.approx(network(IDS)[0, result.prediction["index"]].logit().item(), abs=1e-4)


@pytest.mark.parametrize("target", [(1, 7, 8, 9, 10), (1, 7), (1,)])
def test_a_source_and_a_target_are_told_apart_even_at_equal_lengths(target):
    network, inputs = Seq2Seq(), seq2seq_inputs(target=target)
    result = heedmap.wrap(network, example=seq2seq_inputs()).explain(**inputs, method="attention_rollout")
    cross = network.eval().transformer.decoder.layers[1].multihead_attn
    seen = []
    with cross.register_forward_pre_hook(lambda _, *call: seen.append(call), with_kwargs=True):
        logits = network(**inputs)[-1, 0]
    stock = cross(*seen[0][0], **seen[0][1] | {"need_weights": True, "average_attn_weights": False})[1]

    axes = {maps.name.removeprefix("transformer."): (maps.query.name, maps.key.name) for maps in result.attention}
    assert axes == {
        "encoder.layers.*.self_attn": ("src", "src"),
        "decoder.layers.*.self_attn": ("tgt", "tgt"),
        "decoder.layers.*.multihead_attn": ("tgt", "src"),
    }
    np.testing.assert_allclose(result.attention[2].heads[1, 0], stock[0, 0].detach(), atol=1e-6)
    assert result.prediction["probability"] == pytest.approx(logits.softmax(0).max().item(), abs=1e-6)
    assert result.values.sum() == pytest.approx(1) and result.values[4, 0] == 0  # the source's padding


def test_a_class_token_shifts_the_labels_and_is_where_the_output_is_read():
    token = torch.randn(1, 1, 8)
    prepend = Lambda(lambda states: torch.cat([token.expand(len(states), -1, -1), states], dim=1))
    network = Stack(Mixer(by_bmm), Mixer(by_bmm), before=prepend, read=lambda states: states[:, 0])
    result = study_of(network).explain("attention_rollout")

    network(IDS)
    assert result.attention[0].key.labels == ["<0>", *"dbehfj"]
    expected = rolled([layer.weights for layer in network.layers], torch.eye(7)[0])[1:]
    np.testing.assert_allclose(result.values[:, 0], expected, atol=1e-6)


def test_a_layer_called_twice_and_heads_that_are_modules_of_their_own():
    twice = Mixer(by_matmul)
    study = study_of(Stack(twice, twice))
    assert study.explain("attention_rollout").attention[0].layers == ("layers.0 (call 1)", "layers.0 (call 2)")
    assert len({falls[0] for falls in study.head_importance().values()}) == 4

    heads = Mixer(by_matmul), Mixer(by_matmul)
    network = Stack(Lambda(lambda states, first, second: first(states) + second(states), *heads))
    values = study_of(network).explain("attention_rollout").values[:, 0]
    network(IDS)
    np.testing.assert_allclose(values, rolled([torch.cat([one.weights for one in heads], 1)], torch.eye(6)[-1]), 1e-5)


def convolved():
    return Lambda(lambda states, layer: layer(states.mT).mT, nn.Conv1d(8, 8, 3, padding=1))


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Stack(Mixer(by_bmm), before=convolved()), "convolution"),
        (lambda: Stack(Mixer(by_bmm), residual=False), "no residual path goes round layers.0"),
        (lambda: Stack(Mixer(by_bmm), Mixer(by_bmm), residual=False), "no residual path"),
    ],
)
def test_unknown_wiring_keeps_its_maps_and_refuses_rollout_with_the_reason(build, cause):
    study = study_of(build())
    assert ROLLED & set(study.methods) == {"attention"}
    assert study.explain("attention").attention[0].key.labels == list("dbehfj")
    with pytest.raises(heedmap.InputError, match=cause):
        study.explain("attention_rollout")


def test_positions_that_were_reordered_are_not_given_the_wrong_names():
    study = study_of(Stack(Mixer(by_bmm), before=Lambda(lambda states: states.flip(1))))
    assert not ROLLED & set(study.methods)
    assert study.explain("gradient").attention[0].key.labels == [f"<{at}>" for at in range(6)]


def test_pooling_over_a_recurrent_layer_is_attention_and_a_gate_over_experts_is_not():
    def pooled(states, rnn, relevance):
        states = rnn(states)[0]
        rnn.weights = relevance(states.tanh()).softmax(dim=1)
        return (rnn.weights * states).sum(dim=1, keepdim=True)

    rnn = nn.LSTM(8, 4, batch_first=True, bidirectional=True)
    network = Stack(before=Lambda(pooled, rnn, nn.Linear(8, 1)))
    values = study_of(network).explain("attention").values
    network(IDS)
    np.testing.assert_allclose(values, rnn.weights[0].detach(), atol=1e-6)

    def routed(states, router, experts):  # as many experts as tokens
        return (router(states).softmax(dim=-1)[..., None] * experts(states).unflatten(2, (6, 8))).sum(dim=2)

    result = study_of(Stack(Mixer(fused), Lambda(routed, nn.Linear(8, 6), nn.Linear(8, 48)))).explain(
        "attention_rollout"
    )
    assert [maps.name for maps in result.attention] == ["layers.0"]


class Encoder(nn.Module):
    """With two heads, its maps are made only on request from 1,449 positions."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(12, 8, padding_idx=0), nn.Linear(8, 3)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 8, batch_first=True), 1)

    def forward(self, tokens):
        return self.head(self.encoder(self.embedding(tokens), src_key_padding_mask=tokens == 0).mean(dim=1))


def wrapped(network, example=IDS):
    return heedmap.wrap(network, example={"tokens": example}, class_names=list("xyz"))


def sizes_formed(work):
    """The most numbers in any tensor of the work, and the names of its kernels."""
    with torch.profiler.profile(record_shapes=True) as profile:
        result = work()
    events = profile.events()
    shapes = (shape for event in events for shape in event.input_shapes if all(isinstance(n, int) for n in shape))
    return result, max(map(np.prod, shapes)), {event.name for event in events}


def test_a_long_input_is_explained_with_no_map_formed():
    network, ids = Encoder().eval(), functional.pad(torch.randint(1, 12, (1, 1_400)), (0, 100))

    def work():
        model = wrapped(network, ids)
        return model.predict(ids), model.explain(ids, method="gradient", check=False)

    (predicted, result), most, kernels = sizes_formed(work)

    assert most < 1_500**2 / 4
    assert "aten::_transformer_encoder_layer_fwd" not in kernels
    with torch.no_grad():
        own = network(ids).softmax(dim=1).max().item()
    assert [predicted.probability, result.prediction["probability"]] == pytest.approx([own, own], abs=1e-5)
    assert not result.attention


@pytest.mark.parametrize("network", [Encoder, lambda: Stack(Mixer(fused)), lambda: Stack(Mixer(by_matmul))])
def test_maps_on_request_are_those_that_a_small_input_carries(monkeypatch, network):
    model = wrapped(network())
    eager = model.study(IDS)
    carried = eager.explain("gradient")
    monkeypatch.setattr(module_task, "_MOST_UNASKED", 2 * 6 * 6 - 1)
    study = model.study(IDS)

    result = study.explain("gradient")

    assert (bool(result.attention), study.methods) == (False, eager.methods)
    np.testing.assert_allclose(result.values, carried.values, atol=1e-6)
    for asked in (study.with_attention(result), study.rank_heads(result)):
        np.testing.assert_array_equal(asked.attention[0].heads[0, 1], carried.attention[0].heads[0, 1])
    rolled, expected = (one.explain("gradient_attention", check=True) for one in (study, eager))
    np.testing.assert_array_equal(rolled.values, expected.values)
    assert rolled.targets[0].checks["randomisation"] == expected.targets[0].checks["randomisation"]
    other = {"tokens": IDS.flip(1)}
    np.testing.assert_allclose(study.patch(other).values, eager.patch(other).values, atol=1e-6)
    assert not ROLLED & {row["method"] for row in study.compare(result).experiments["comparison"]}


def test_maps_that_cannot_fit_are_refused_for_their_size(monkeypatch):
    monkeypatch.setattr("heedmap.models.backbones.module.attention._BYTES_A_WEIGHT", 10**9)
    study = wrapped(Encoder()).study(torch.randint(1, 12, (1, 1_500)))
    result = study.explain("gradient", check=False)

    assert not ROLLED & set(study.methods)
    for request in (lambda: study.with_attention(result), lambda: study.explain("attention"), study.head_importance):
        with pytest.raises(heedmap.InputError, match="maps of this input hold 4,500,000 weights"):
            request()


def test_a_prediction_is_one_pass():
    model, passes = wrapped(Encoder()), []
    model.network.register_forward_pre_hook(lambda *_: passes.append(1))
    model.predict(IDS)
    assert len(passes) == 1


def test_a_batch_makes_large_maps_only_for_all_heads(monkeypatch, tmp_path):
    network = Stack(Mixer(fused))
    model, made, find = wrapped(network), [], module_task.find_attention
    monkeypatch.setattr(module_task, "find_attention", lambda *given: made.append(1) or find(*given))
    model.deferring_maps().problem(tokens=IDS)
    monkeypatch.setattr(module_task, "_MOST_UNASKED", 0)
    for heads, count in (("sample", 0), ("all", 1)):
        batch = heedmap.batch(model, [{"tokens": IDS[0].tolist()}], out=tmp_path / heads, heads=heads)
        assert (batch.manifest["failed"], len(made)) == (0, count)
