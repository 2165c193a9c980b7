"""Masked words, tags, zero-shot labels and similarity, against transformers' own pipelines and calls."""

import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from torch.nn import functional

import heedmap
from tests.cases.classify import TEXT, tiny_classifier
from tests.cases.heads import ENTAILMENT, GAPPED, OTHER, tiny_bert
from tests.models.backbones.test_architectures import tiny


def stock_maps(network, tokenizer, text):
    network.set_attn_implementation("eager")
    with torch.no_grad():
        return network(**tokenizer(text, return_tensors="pt"), output_attentions=True).attentions


def test_a_masked_word_is_the_pipelines_and_a_contrast_is_their_log_odds():
    network, tokenizer = tiny_bert("BertForMaskedLM")
    model, fill = heedmap.wrap(network, tokenizer), transformers.pipeline("fill-mask", network, tokenizer=tokenizer)

    def odds(text, mask):
        found = fill(text, targets=["warm", "slow"])
        chances = {guess["token_str"]: guess["score"] for guess in (found[mask] if mask is not None else found)}
        return np.log(chances["warm"] / chances["slow"])

    result = model.explain(text=GAPPED.replace("[MASK]", "<mask>"), label="warm", against="slow", method="occlusion")

    best = fill(GAPPED)[0]
    assert (result.prediction["index"], result.prediction["label"]) == (best["token"], best["token_str"])
    assert result.prediction["probability"] == pytest.approx(best["score"], abs=1e-5)
    assert result.targets[0].score == pytest.approx(odds(GAPPED, None), abs=1e-4)
    without_film = GAPPED.replace("film", "[MASK]")
    assert result.values[1, 0] == pytest.approx(odds(GAPPED, None) - odds(without_film, 1), abs=1e-4)
    assert model.predict(text=without_film, mask=1).index == fill(without_film)[1][0]["token"]
    raw = stock_maps(network, tokenizer, GAPPED)[-1][0, :, 4].mean(dim=0)
    assert model.explain(text=GAPPED, method="attention").values[:3, 0] == pytest.approx(raw[1:4].numpy(), abs=1e-6)


def test_a_word_is_read_as_it_would_be_in_the_gap_with_its_space():
    network, tokenizer = tiny("AutoModelForMaskedLM", "roberta")
    spaced = next(piece for piece in sorted(tokenizer.get_vocab()) if piece.startswith("Ġ") and piece[1:].isalpha())
    tokenizer.add_special_tokens({"mask_token": transformers.AddedToken(tokenizer.mask_token, lstrip=True)})
    result = heedmap.wrap(network, tokenizer).explain(text="The [MASK] today", label=spaced[1:], method="attention")

    encoded = tokenizer(f"The {tokenizer.mask_token} today", return_tensors="pt")
    logits = network(**encoded).logits[encoded.input_ids == tokenizer.mask_token_id][0]
    assert result.targets[0].score == pytest.approx(
        logits.softmax(0)[tokenizer.get_vocab()[spaced]].logit().item(), abs=1e-4
    )


@pytest.mark.parametrize("kind", ["BertForMaskedLM", "BertModel"])
def test_a_text_with_no_mask_gives_the_encoders_own_attention(kind, tmp_path):
    network, tokenizer = tiny_bert(kind)
    for part in (network, tokenizer):
        part.save_pretrained(tmp_path)

    result = heedmap.load(tmp_path).explain(text=TEXT)

    np.testing.assert_allclose(
        result.attention[0].heads[1, 0], stock_maps(network, tokenizer, TEXT)[1][0, 0], atol=1e-6
    )
    states = network.base_model(**tokenizer(TEXT, return_tensors="pt")).last_hidden_state
    assert result.prediction["value"] == pytest.approx(states.mean(dim=1).norm().item(), abs=1e-5)


def test_each_word_has_its_first_tokens_tag():
    network, tokenizer = tiny_bert("BertForTokenClassification")
    model = heedmap.wrap(network, tokenizer)
    stock = transformers.pipeline("token-classification", network, tokenizer=tokenizer)(TEXT)
    firsts = {token["start"]: token for token in stock}

    words = model.predict(text=TEXT)

    assert [word.label for word in words] == [firsts[word.start]["entity"] for word in words]
    assert [word.probability for word in words] == pytest.approx([firsts[word.start]["score"] for word in words], 1e-4)
    for named in ("Clever", "5", 5):
        result = model.explain(text=TEXT, word=named, units="tokens", method="attention")
        assert result.prediction["word"] == "clever"
        assert torch.tensor(result.targets[0].score).sigmoid() == pytest.approx(words[5].probability, abs=1e-5)
    raw = stock_maps(network, tokenizer, TEXT)[-1][0, :, 6].mean(dim=0)
    assert result.values[:, 0] == pytest.approx(raw[1:-1].numpy(), abs=1e-6)


def test_zero_shot_labels_equal_the_pipelines_with_and_without_a_word():
    network, tokenizer = tiny_classifier(label2id={"entailment": 2}, **ENTAILMENT)
    asked = {"candidate_labels": "warm, clever, slow film", "hypothesis_template": "the film was {}"}
    classify = transformers.pipeline("zero-shot-classification", network.eval(), tokenizer=tokenizer)

    def chances(text):
        found = classify(text, **asked)
        return dict(zip(found["labels"], found["scores"], strict=True))

    result = heedmap.wrap(network, tokenizer).explain(text=OTHER, label="clever", method="occlusion", **asked)

    assert result.context["probabilities"] == pytest.approx(chances(OTHER), abs=1e-5)
    assert [unit.label for unit in result.units if unit.kind == "text_pair"] == ["the", "film", "was", "clever"]
    without = torch.tensor(chances(OTHER.replace("slow", "[MASK]"))["clever"]).logit().item()
    assert result.targets[0].score - result.values[0, 0] == pytest.approx(without, abs=1e-4)


def sentence_model(folder, pooling, *later, **reading):
    """A folder as sentence-transformers writes it, around a network that was saved with its pretraining head."""
    network, tokenizer = tiny_bert("BertForMaskedLM")
    for part in (network, tokenizer):
        part.save_pretrained(folder)
    steps = [("Transformer", None), ("Pooling", pooling), *later]
    paths = ["", *(f"{number}_{kind}" for number, (kind, _) in enumerate(steps) if number)]
    files = {f"{path}/config.json": config for path, (_, config) in zip(paths, steps, strict=True) if config}
    files["sentence_bert_config.json"] = reading
    files["modules.json"] = [
        {"path": path, "type": f"sentence_transformers.models.{kind}"}
        for path, (kind, _) in zip(paths, steps, strict=True)
    ]
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(content))
    return lambda text: network.bert(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].detach()


@pytest.mark.parametrize(
    ("config", "pooled"),
    [
        ({"pooling_mode_cls_token": True}, lambda states: states[0]),
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda states: states.mean(dim=0)),
        ({"pooling_mode": "lasttoken"}, lambda states: states[-1]),
        ({"pooling_mode": ["max", "cls"]}, lambda states: torch.cat([states.amax(dim=0), states[0]])),
    ],
)
def test_the_cosine_uses_the_pooling_in_the_models_files(tmp_path, config, pooled):
    states = sentence_model(tmp_path, config, ("Normalize", None))

    def cosine(second):
        return functional.cosine_similarity(pooled(states(TEXT)), pooled(states(second)), dim=0).item()

    result = heedmap.load(tmp_path).explain(text=TEXT, text_pair=OTHER, method="occlusion")

    assert result.prediction["value"] == pytest.approx(cosine(OTHER), abs=1e-5)
    assert result.values[-1, 0] == pytest.approx(cosine(OTHER) - cosine(OTHER.replace("start", "[PAD]")), abs=1e-5)
    assert not result.warnings


def test_each_texts_values_add_up_to_its_own_share_of_the_cosine_and_what_if_gives_the_true_one(tmp_path):
    states = sentence_model(tmp_path, {"pooling_mode": "mean"})

    def cosine(*texts):
        return functional.cosine_similarity(*(states(text).mean(dim=0) for text in texts), dim=0).item()

    study = heedmap.load(tmp_path).study(text="the film", text_pair="was slow")
    values = study.explain("integrated_gradients", steps=100).values[:, 0]

    real, blank = cosine("the film", "was slow"), "[PAD] [PAD]"
    assert values[:2].sum() == pytest.approx(real - cosine(blank, "was slow"), abs=1e-4)
    assert values[2:].sum() == pytest.approx(real - cosine("the film", blank), abs=1e-4)
    with_gaps, nothing = study.problem.outcomes_keeping(torch.tensor([[True, False, True, False], [False] * 4]))
    assert float(with_gaps.text) == pytest.approx(cosine("the [PAD]", "was [PAD]"), abs=1e-3)
    assert (nothing.text, nothing.holds) == ("1.000", False)


def test_a_dense_layer_and_a_length_limit_are_the_models_own_too(tmp_path):
    dense = ("Dense", {"activation_function": "torch.nn.modules.activation.Tanh"})
    states = sentence_model(tmp_path, {"pooling_mode_cls_token": True}, dense, max_seq_length=8)
    layer = torch.nn.ModuleDict({"linear": torch.nn.Linear(16, 5)})
    safetensors.torch.save_file(layer.state_dict(), tmp_path / "2_Dense" / "model.safetensors")
    model = heedmap.wrap(transformers.AutoModel.from_pretrained(tmp_path), tiny_classifier()[1])

    vectors = [layer["linear"](states(text)[0]).tanh() for text in ("the film", OTHER)]
    cosine = functional.cosine_similarity(*vectors, dim=0).item()
    assert model.predict(text="the film", text_pair=OTHER).value == pytest.approx(cosine, abs=1e-5)
    with pytest.raises(heedmap.InputError, match=r"second text has 15 tokens.*at most 8"):
        model.explain(text=OTHER, text_pair=TEXT)


def test_a_pooling_that_is_unknown_is_refused_and_one_that_is_assumed_is_told(tmp_path):
    sentence_model(tmp_path, {"pooling_mode_cls_token": True}, ("LSTM", None))
    with pytest.raises(heedmap.InputError, match="LSTM module"):
        heedmap.load(tmp_path)
    network, tokenizer = tiny_bert("BertModel")
    model = heedmap.wrap(network, tokenizer)
    result = model.explain(text=TEXT, text_pair=OTHER, method="attention")
    assert "averaged" in result.warnings[0]
    assert not model.explain(text=TEXT, text_pair=OTHER, pooling="cls", method="attention").warnings
    for maps, text in zip(result.attention, (TEXT, OTHER), strict=True):
        np.testing.assert_allclose(maps.heads[1, 1], stock_maps(network, tokenizer, text)[1][0, 1], atol=1e-6)
    assert result.units[result.attention[1].key.units[1]].label == "slow"


@pytest.mark.parametrize(
    ("kind", "inputs", "cause"),
    [
        ("BertForMaskedLM", {"text": TEXT, "label": "warm"}, r"Write \[MASK\]"),
        ("BertForMaskedLM", {"text": GAPPED, "label": "clever"}, "none for “clever”. It reads it as “cle”, “##ver”"),
        ("BertForMaskedLM", {"text": GAPPED, "label": "7"}, "none for “7”"),
        ("BertForMaskedLM", {"text": GAPPED, "mask": 1}, "from 0 to 0"),
        ("BertForMaskedLM", {"text": "[MASK]"}, "no characters"),
        ("BertForMaskedLM", {"text": GAPPED * 9}, "at most 64"),
        ("BertForTokenClassification", {"text": TEXT, "word": "the"}, "2 times.*0 or 10"),
        ("BertForTokenClassification", {"text": TEXT, "word": "cold"}, "no word “cold”"),
        ("BertForTokenClassification", {"text": TEXT, "word": 12}, "from 0 to 11"),
        ("BertForTokenClassification", {"text": TEXT * 9}, "at most 64"),
        ("BertForSequenceClassification", {"text": TEXT, "candidate_labels": "a, b"}, "entailment label"),
        ("BertForSequenceClassification", {"text": TEXT, "candidate_labels": ["a"]}, "from 2 to"),
        ("BertForSequenceClassification", {"text": TEXT, "text_pair": TEXT * 9}, "two texts have.*at most 64"),
    ],
)
def test_bad_input_gets_a_message(kind, inputs, cause):
    with pytest.raises(heedmap.InputError, match=cause):
        heedmap.wrap(*tiny_bert(kind)).explain(**inputs)


def test_minilm_gives_the_cosine_that_sentence_transformers_does(hub_model):
    model = hub_model("sentence-transformers/all-MiniLM-L6-v2")
    texts = {"text": "A man is playing a guitar.", "text_pair": "Someone strums a guitar in the street."}
    result = model.explain(**texts, method="occlusion")
    assert result.prediction["value"] == pytest.approx(0.590205, abs=1e-5)  # from sentence-transformers 6.3's encode
    assert result.units[result.values.argmax()].label == "guitar"
    deleted = result.prediction["value"] - model.predict(**texts | {"text": "A man playing a guitar."}).value
    masked = model.explain(**texts, method="occlusion", baseline="mask")
    assert abs(result.values[2, 0] - deleted) < abs(masked.values[2, 0] - deleted) / 2  # why padding is the default
    assert not result.warnings
    with pytest.raises(heedmap.InputError, match="at most 256"):
        model.predict(text="word " * 300, text_pair="word")
