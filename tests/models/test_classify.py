import numpy as np
import pytest
import torch
from sentence_transformers import CrossEncoder
from transformers import AutoModelForSequenceClassification

import heedmap
from tests.cases.classify import TEXT, tiny_classifier
from tests.cases.heads import ENTAILMENT

SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def test_probabilities_and_maps_equal_the_stock_models():
    network, tokenizer = tiny_classifier()
    result = heedmap.wrap(network, tokenizer).explain(text=TEXT, method="attention")
    network.eval().set_attn_implementation("eager")
    with torch.no_grad():
        stock = network(**tokenizer(TEXT, return_tensors="pt"), output_attentions=True)
    assert list(result.context["probabilities"].values()) == pytest.approx(
        stock.logits.softmax(-1)[0].tolist(), abs=1e-5
    )
    np.testing.assert_allclose(result.attention[0].heads[1, 0], stock.attentions[1][0, 0], atol=1e-5)


def test_a_folder_loads_and_any_label_can_be_explained(tmp_path):
    for part in tiny_classifier():
        part.save_pretrained(tmp_path)
    result = heedmap.load(tmp_path).explain(text=f"{TEXT} zebra", label="label_2", method="gradient")
    assert result.targets[0].label == "LABEL_2"
    assert [unit.label for unit in result.units if unit.details.get("unknown")] == ["zebra"]


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [({"text": " "}, "empty"), ({"text": "the " * 99}, "at most 64"), ({"text": "the", "label": "x"}, "no label 'x'")],
)
def test_bad_input_gets_a_message(inputs, cause):
    with pytest.raises(heedmap.InputError, match=cause):
        heedmap.wrap(*tiny_classifier()).explain(**inputs)


def stock_logits(network, tokenizer, *texts):
    with torch.no_grad():
        return network.eval()(**tokenizer(*texts, return_tensors="pt")).logits[0]


@pytest.mark.parametrize(
    "stated", [ENTAILMENT, {"num_labels": 1, "sbert_ce_default_activation_function": "torch.nn.Identity"}]
)
@pytest.mark.parametrize("second", [{}, {"text_pair": ""}])
def test_a_model_that_states_that_it_reads_pairs_asks_for_the_second_text(stated, second):
    model = heedmap.wrap(*tiny_classifier(**stated))
    for call in (model.predict, model.explain):
        with pytest.raises(heedmap.Question, match=r"second text is missing\. Pass text_pair="):
            call(text=TEXT, **second)


@pytest.mark.parametrize(
    ("name", "settings", "text"),
    [
        ("bge-reranker", {"num_labels": 1, "problem_type": "regression"}, TEXT),
        ("model", {"num_labels": 1}, TEXT),
        ("bert-base-uncased-MRPC", {}, TEXT),
        ("model", {"finetuning_task": "qnli"}, TEXT),
        ("model", {"num_labels": 2, "id2label": {0: "not_duplicate", 1: "duplicate"}}, TEXT),
        ("model", {}, "the film [SEP] was slow"),
    ],
)
def test_a_likely_pair_is_asked_and_one_text_is_then_read_as_the_tokenizer_reads_it(name, settings, text):
    network, tokenizer = tiny_classifier(**settings)
    model = heedmap.wrap(network, tokenizer, name=name)
    with pytest.raises(heedmap.Question, match="text_pair") as asked:
        model.explain(text=text)

    result = model.explain(**asked.value.answered({"text": text}, *asked.value.choices), method="gradient")

    logits = stock_logits(network, tokenizer, text)
    own = logits if len(logits) == 1 else logits.softmax(0)
    assert list(next(iter(result.context.values())).values()) == pytest.approx(own.tolist(), abs=1e-5)


@pytest.mark.parametrize("settings", [{"problem_type": "regression"}, {"id2label": {0: "readability"}}])
def test_a_score_of_one_text_needs_no_question_and_carries_its_warnings(settings):
    network, tokenizer = tiny_classifier(1, **settings)
    model = heedmap.wrap(network, tokenizer, name="online-reporter-tests")
    predicted = model.predict(text="the zebra")
    assert predicted.value == pytest.approx(stock_logits(network, tokenizer, "the zebra").item(), abs=1e-5)
    assert "zebra" in predicted.warnings[0]
    assert list(predicted.warnings) == list(model.explain(text="the zebra", method="gradient").warnings)


@pytest.mark.parametrize("activation", [torch.nn.Identity, torch.nn.Sigmoid])
def test_a_saved_cross_encoder_gives_its_librarys_score(tmp_path, activation):
    for part in tiny_classifier(1, problem_type="regression"):
        part.save_pretrained(tmp_path / "base")
    stock = CrossEncoder(str(tmp_path / "base"), device="cpu", activation_fn=activation())
    stock.save(str(tmp_path / "model"), create_model_card=False)
    model = heedmap.load(tmp_path / "model")
    with pytest.raises(heedmap.Question, match="text_pair"):
        model.predict(text=TEXT)
    predicted = model.predict(text=TEXT, text_pair="slow")
    ours = predicted.value if activation is torch.nn.Identity else predicted.probability
    assert ours == pytest.approx(stock.predict([TEXT, "slow"]).item(), abs=1e-5)


def test_a_cross_encoder_with_another_activation_is_not_given_its_logit_for_a_score(tmp_path):
    for part in tiny_classifier(1):
        part.save_pretrained(tmp_path / "base")
    stock = CrossEncoder(str(tmp_path / "base"), device="cpu", activation_fn=torch.nn.Tanh())
    stock.save(str(tmp_path / "model"), create_model_card=False)
    with pytest.raises(heedmap.InputError, match="ends in Tanh"):
        heedmap.load(tmp_path / "model")
    saved = AutoModelForSequenceClassification.from_pretrained(tmp_path / "model")
    logit = heedmap.wrap(saved, stock.tokenizer, returns="values").predict(text=TEXT, text_pair="slow").value
    assert np.tanh(logit) == pytest.approx(stock.predict([TEXT, "slow"]).item(), abs=1e-5)


def test_sst2_credits_the_word_that_carries_the_sentiment(hub_model):
    result = hub_model(SST2).explain(text="The plot was dreadful [SEP].", method="integrated_gradients")
    assert result.prediction["label"] == "NEGATIVE"
    assert result.units[result.values.argmax()].label == "dreadful"
    assert [unit.label for unit in result.units[-4:]] == ["[", "SEP", "]", "."]
    assert result.targets[0].converged
