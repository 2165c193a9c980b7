import numpy as np
import pytest
import torch

import heedmap
from tests.cases.classify import TEXT, tiny_classifier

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


def test_sst2_credits_the_word_that_carries_the_sentiment(hub_model):
    result = hub_model(SST2).explain(text="The plot was dreadful [SEP].")
    assert result.prediction["label"] == "NEGATIVE"
    assert result.units[result.values.argmax()].label == "dreadful"
    assert [unit.label for unit in result.units[-4:]] == ["[", "SEP", "]", "."]
    assert result.targets[0].converged
