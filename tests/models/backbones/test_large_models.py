"""Multimodal, quantised and offloaded models, and generation configs, each against the stock library."""

import json
import sys
import weakref
from types import SimpleNamespace

import accelerate
import numpy as np
import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import heedmap
from tests.cases.chat import ANSWER, TEMPLATE, chat_tokenizer, prompt_ids, saved_chat, tiny_chat
from tests.cases.classify import TEXT, tiny_classifier
from tests.cases.heads import noise, tiny_vit
from tests.cases.large import MESSAGES, PARTS_TEMPLATE, WIDE, by_hand, device_map, falls_in, tiny_multimodal
from tests.support import file_of, run_heedmap

CHAT = {"messages": MESSAGES, "output": ANSWER, "support": "none", "method": "occlusion", "check": False}
SOURCE = {"source": "It is old", "output": " Ada", "token": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return saved_chat(tmp_path_factory.mktemp("chat"), **WIDE)


def stock(network):
    return SimpleNamespace(network=network, tokenizer=chat_tokenizer())


@torch.no_grad()
def first_word_fall(network):
    """For `SOURCE`, by the stock library."""
    encode = chat_tokenizer().encode
    whole, rest = (
        network(torch.tensor([encode(text)])).logits[0, -1].log_softmax(0) for text in ("It is old", "is old")
    )
    return (whole - rest)[encode(" Ada")[0]].item()


def assert_stock_values(model, network, within=1e-3):
    assert falls_in(model.explain(**CHAT)) == pytest.approx(by_hand(stock(network)), abs=within)
    result = model.explain(**SOURCE, method="occlusion", check=False)
    assert result.values[0, 0] == pytest.approx(first_word_fall(network), abs=within)


@pytest.mark.parametrize("kind", ["gemma3", "llava", "qwen2_vl"])
def test_a_multimodal_checkpoint_reads_text_with_its_processors_template(kind, tmp_path):
    network, tokenizer = tiny_multimodal(kind)
    for part in (network, tokenizer):
        part.save_pretrained(tmp_path)
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": PARTS_TEMPLATE}))
    model = heedmap.load(tmp_path)
    ids = torch.tensor([prompt_ids(stock(network), MESSAGES)])
    written = network.generate(ids, max_new_tokens=3)[0, ids.shape[1] :]
    assert model.predict(messages=MESSAGES, max_tokens=3).output == tokenizer.decode(written, skip_special_tokens=True)
    assert_stock_values(model, network)  # after writing, which leaves Qwen's positions behind
    assert model.explain(**CHAT).settings["route"] == ("exact" if kind == "gemma3" else "cached")
    assert_stock_values(heedmap.wrap(model.network, tokenizer), network)


def test_a_model_that_would_see_the_answer_before_writing_it_is_refused():
    with pytest.raises(heedmap.InputError, match="see those after it"):
        heedmap.wrap(*tiny_multimodal("paligemma"))


def test_a_processor_stands_for_its_tokenizer_and_nothing_is_changed():
    network, tokenizer = tiny_multimodal("llava")
    network.set_attn_implementation({"vision_config": "eager", "text_config": "sdpa"})
    processor = transformers.LlavaProcessor(tiny_vit()[1], tokenizer, chat_template=PARTS_TEMPLATE)
    assert_stock_values(heedmap.wrap(network, processor), network)
    assert tokenizer.chat_template is None and network.config.vision_config._attn_implementation == "eager"


def test_only_the_roles_that_need_parts_get_them():
    template = TEMPLATE.replace(
        "message.content |", "(message.content[0].text if message.role == 'user' else message.content) |"
    )
    network, tokenizer = tiny_chat(template=template)
    assert_stock_values(heedmap.wrap(network, tokenizer), network)


@pytest.mark.parametrize("bits", [4, 8])
def test_quantised_weights_give_the_stock_values_however_they_were_loaded(bits, folder, tmp_path):
    config = BitsAndBytesConfig(**{f"load_in_{bits}bit": True}, bnb_4bit_quant_type="nf4")
    network = AutoModelForCausalLM.from_pretrained(folder, quantization_config=config)
    for part in (network, chat_tokenizer()):
        part.save_pretrained(tmp_path)
    models = [heedmap.wrap(network, chat_tokenizer()), heedmap.load(tmp_path), heedmap.load(folder, bits=bits)]
    setups = [model.setup_sha256() for model in models]
    for model in models:
        assert_stock_values(model, network, within=0.03)
    assert [model.setup_sha256() for model in models] == setups
    assert len({str(model.origin.versions) for model in models}) == 1

    study = models[0].study(**SOURCE)
    result = study.explain(check=True)
    assert "randomisation" not in result.targets[0].checks
    assert "quantised weights cannot be scrambled" in result.warnings[-1]
    if "gradient" in study.methods:  # not with the 4-bit kernels of some processors
        widened = AutoModelForCausalLM.from_pretrained(tmp_path).dequantize().float()
        exact = heedmap.wrap(widened, chat_tokenizer()).explain(**SOURCE, method="gradient_x_input").values
        found = study.explain("gradient_x_input").values
        assert found == pytest.approx(exact, abs=(1e-3 if bits == 4 else 0.1) * np.abs(exact).max())


@pytest.mark.parametrize("bits", [4, 8])
def test_the_same_codes_on_another_scale_are_another_model(bits, folder, tmp_path):
    network, tokenizer = tiny_chat(**WIDE)
    network.model.layers[0].mlp.up_proj.weight.data *= 2
    for part in (network, tokenizer):
        part.save_pretrained(tmp_path)
    first, second = (heedmap.load(one, bits=bits) for one in (folder, tmp_path))
    assert first.origin.versions != second.origin.versions


def test_a_quantised_layer_with_no_backward_pass_has_gradients_refused():
    class Rounded(torch.nn.Module):
        def __init__(self, layer):
            super().__init__()
            self.register_buffer("qweight", (layer.weight * 50).round().to(torch.int8))

        def forward(self, states):
            return states.detach() @ self.qweight.T.float() / 50

    network, tokenizer = tiny_chat()
    network.model.layers[0].mlp.down_proj = Rounded(network.model.layers[0].mlp.down_proj)
    model = heedmap.wrap(network, tokenizer)
    assert_stock_values(model, network)
    for method in ("integrated_gradients", "gradient_attention"):
        with pytest.raises(heedmap.InputError, match="no gradient passes"):
            model.explain(**SOURCE, method=method)


@pytest.mark.parametrize(
    "placed", [device_map("cpu", disk=["model.layers.1"]), device_map("disk")], ids=["part", "all"]
)
def test_an_offloaded_model_gives_what_it_gives_in_memory(placed, folder):
    whole, model = heedmap.load(folder), heedmap.load(folder, device_map=placed)
    setup = model.setup_sha256()
    assert model.network.model.layers[1].mlp.up_proj.weight.is_meta and model.device.type == "cpu"
    assert model.origin.versions == whole.origin.versions
    assert_stock_values(model, whole.network)
    assert model.predict(messages=MESSAGES, max_tokens=3) == whole.predict(messages=MESSAGES, max_tokens=3)
    ours, theirs = (one.study(**SOURCE) for one in (model, whole))
    for method in ("gradient_x_input", "gradient_attention"):
        assert ours.explain(method).values == pytest.approx(theirs.explain(method).values, abs=1e-5)
    assert ours.patch("It is red").values == pytest.approx(theirs.patch("It is red").values, abs=1e-5)
    assert "offloaded weights cannot be scrambled" in ours.explain(check=True).warnings[-1]
    assert model.setup_sha256() == setup


def test_a_graph_holds_no_offloaded_weight(folder):
    model, fetched = heedmap.load(folder, device_map=device_map("disk")), []
    layer = model.network.model.layers[1].mlp.up_proj
    own = layer._old_forward
    layer._old_forward = lambda states: fetched.append(weakref.ref(layer.weight.untyped_storage())) or own(states)
    problem = model.problem(**SOURCE)
    assert problem.trace.output.requires_grad and fetched and all(weight() is None for weight in fetched)


@pytest.mark.parametrize(("build", "inputs"), [(tiny_classifier, {"text": TEXT}), (tiny_vit, {"image": noise()})])
def test_a_wrapped_offloaded_encoder_is_told_from_another_and_left_as_it_was(build, inputs, tmp_path):
    (network, reader), other = build(), build()[0]
    expected = heedmap.wrap(network, reader).explain(**inputs).values
    other.classifier.weight.data *= 2
    model, twin = (heedmap.wrap(accelerate.cpu_offload(one, "cpu"), reader) for one in (network, other))
    assert model.explain(**inputs).values == pytest.approx(expected, abs=1e-5)
    assert model.origin.versions != twin.origin.versions
    assert all(weight.is_meta and weight.requires_grad for weight in network.parameters())


def test_what_load_cannot_do_is_named(folder, monkeypatch):
    for model, asked, cause in [
        (folder, {"bits": 3}, "4 or 8"),
        ("qanet", {"bits": 4}, "for a Hugging Face model"),
        (folder, {"device": "cpu", "device_map": "auto"}, "only one"),
        (folder, {"device_map": "everywhere"}, "device_map"),
    ]:
        with pytest.raises(heedmap.InputError, match=cause):
            heedmap.load(model, **asked)
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    with pytest.raises(heedmap.InputError, match="pip install bitsandbytes"):
        heedmap.load(folder, bits=4)


def test_the_commands_take_bits_and_a_device_map(folder, tmp_path, capsys):
    asked = ["--source", "It is old", "--max-tokens", "1", "--method", "occlusion", "--no-check"]
    run_heedmap(["explain", str(folder), *asked, "--bits", "4", "--out", str(tmp_path / "why.json")])
    expected = heedmap.load(folder, bits=4).origin.versions["weights_sha256"]
    assert expected in (tmp_path / "why.json").read_text()
    rows = file_of("rows.jsonl", '{"source": "It is old"}')
    run_heedmap(
        ["batch", str(folder), str(rows), *asked[2:], "--device-map", '{"": "disk"}', "--out", str(tmp_path / "b")]
    )
    assert "Explained 1 of 1" in capsys.readouterr().out


GENERATION = {
    "stop_strings": lambda own: {"stop_strings": [chat_tokenizer().decode(own[2])]},
    "static": lambda own: {"cache_implementation": "static", "max_cache_len": 200},
    "compiled": lambda own: {"cache_implementation": "static", "compile_config": transformers.CompileConfig()},
    "no_cache": lambda own: {"use_cache": False},
    "ends": lambda own: {"eos_token_id": [1, own[2]]},
    "least": lambda own: {"eos_token_id": [1, own[2]], "min_new_tokens": 4},
    "chunks": lambda own: {"prefill_chunk_size": 4},
    "lookup": lambda own: {"prompt_lookup_num_tokens": 2},
}


@pytest.mark.parametrize("name", GENERATION)
@pytest.mark.parametrize("inputs", [{"source": "It is old"}, {"messages": MESSAGES}], ids=["source", "chat"])
def test_it_writes_what_generate_writes_with_the_models_config(name, inputs):
    network, tokenizer = tiny_chat()
    network.generation_config.suppress_tokens = [
        at for at in range(len(tokenizer)) if not tokenizer.decode(at).isascii()
    ]
    ids = torch.tensor(
        [prompt_ids(stock(network), MESSAGES) if "messages" in inputs else tokenizer.encode("It is old")]
    )

    def written():
        return network.generate(ids, max_new_tokens=6, tokenizer=tokenizer)[0, ids.shape[1] :].tolist()

    network.generation_config.update(**GENERATION[name](written()))
    own, before = written(), network.generation_config.to_dict()
    model = heedmap.wrap(network, tokenizer)
    assert len(model.predict(**inputs, max_tokens=6).tokens) == len(own)
    result = model.explain(**inputs, max_tokens=6, **{"support": "none"} if "messages" in inputs else {})
    is_ended = "messages" in inputs and name in ("ends", "least") and len(own) < 6
    assert result.prediction["output"].strip() == tokenizer.decode(own[: len(own) - is_ended]).strip()
    assert network.generation_config.to_dict() == before
