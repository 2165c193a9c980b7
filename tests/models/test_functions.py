"""`wrap(function)`, on functions whose answers are known on paper."""

import random
from math import nan

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import heedmap
from heedmap.models.tasks.classify.function import TEXTS_AT_ONCE
from tests.support import file_of, report_of, run_heedmap, verdict_in

WEIGHTS = {"warm": 3.0, "clever": 0.5, "slow": -1.0}
TEXT = "a warm and clever but slow film"
VALUES = [0, 3, 0, 0.5, 0, -1, 0]


def mood(texts):
    return [sum(WEIGHTS.get(word, 0) for word in text.split()) - 1 for text in texts]


class Scorer:
    def __call__(self, texts):
        return torch.tensor([[0.0, score] for score in mood(texts)], requires_grad=True)


@pytest.mark.parametrize(
    ("function", "returns"),
    [
        (mood, "values"),
        (lambda texts: np.array(mood(texts))[:, None], "logits"),
        (lambda texts: 1 / (1 + np.exp(-np.array(mood(texts)))), "probabilities"),
        (Scorer(), "logits"),
    ],
)
def test_each_word_gets_its_weight(function, returns):
    study = heedmap.wrap(function, returns=returns).study(TEXT)
    result = study.explain(check=True)
    assert result.values[:, 0] == pytest.approx(VALUES) and "randomisation" not in result.targets[0].checks
    assert (result.verdict, [unit.label for unit in result.evidence]) == ("pass", ["warm"])
    assert study.explain("shapley").values[:, 0] == pytest.approx(VALUES)
    assert study.methods == ["auto", "occlusion", "shapley", "kernel_shap"]
    with pytest.raises(heedmap.InputError, match="a function of texts has no gradient"):
        study.explain("integrated_gradients")


def test_a_pipeline_names_its_classes_and_its_values_are_its_coefficients():
    texts, labels = ["warm film", "clever and warm", "slow film", "slow but dull"], ["good", "good", "bad", "bad"]
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, labels)
    model = heedmap.wrap(pipeline.predict_proba)
    result = model.explain(text="warm slow film", label="good")
    coefficients = dict(zip(pipeline[0].get_feature_names_out(), pipeline[1].coef_[0], strict=True))
    assert result.values[:, 0] == pytest.approx([coefficients[word] for word in ("warm", "slow", "film")])
    assert (model.name, model.predict("warm").label) == ("Pipeline", "good")
    assert heedmap.wrap(pipeline.decision_function, returns="logits").predict("slow").label == "bad"


def test_units_are_really_deleted_in_bounded_batches():
    calls = []
    model = heedmap.wrap(lambda texts: calls.append(texts) or list(map(len, texts)), returns="values")
    assert model.explain("One two. Six.", units="sentences").values[:, 0].tolist() == [9, 5]
    assert model.explain("abcdef gh", units=[[0, 2], [2, 5]]).values[:, 0].tolist() == [2, 3]
    calls.clear()
    assert set(model.explain(" ".join(["word"] * 100), check=False, method="occlusion").values[:, 0]) == {5}
    assert max(map(len, calls)) == TEXTS_AT_ONCE and len(calls) < 12


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda texts: 1.0, "for each text. For 1, it gave 1.0"),
        (lambda texts: [1.0], r"For 2, it gave numbers shaped \[1\]"),
        (lambda texts: [{"label": "good"} for _ in texts], "it gave .*label"),
        (lambda texts: [[1.0] * (1 + ("warm" in text)) for text in texts], "1 scores for one text, and 2"),
        (lambda texts: [nan if "warm" not in text and "clever" in text else 1 for text in texts], "NaN.*a and clever"),
        (lambda texts: [random.random() for _ in texts], "each time"),
        (lambda texts: np.array(list(map(len, texts))) / len(texts), "in a batch than alone"),
        (lambda texts: [1 / len(text) for text in texts], "ZeroDivisionError on the empty text"),
    ],
)
def test_a_function_that_cannot_be_explained_is_told_why(function, cause):
    with pytest.raises(heedmap.InputError, match=cause):
        heedmap.wrap(function, returns="values").explain(TEXT)


def test_what_the_scores_are_is_asked_and_what_does_not_apply_is_refused():
    with pytest.raises(heedmap.Question) as asked:
        heedmap.wrap(Scorer(), class_names=["bad", "good"])
    assert asked.value.argument == "returns"
    with pytest.raises(heedmap.InputError, match="level is for a PyG network"):
        heedmap.wrap(mood, returns="values", level="node")
    with pytest.raises(heedmap.InputError, match="function of one text"):
        heedmap.wrap(mood, returns="values").explain(TEXT, "another")
    certain = heedmap.wrap(lambda texts: [["warm" not in text, "warm" in text] for text in texts])
    assert "exactly 0" in certain.explain(TEXT).warnings[0]


def test_a_function_runs_in_batches_reports_and_commands(tmp_path):
    model = heedmap.wrap(Scorer(), returns="logits", class_names=["bad", "good"])
    rows = [{"text": TEXT, "label": "good"}, {"text": "slow", "label": "good"}]
    assert heedmap.batch(model, rows, tmp_path / "run").results()["correct"].tolist() == [True, False]
    other = heedmap.wrap(lambda texts: list(map(len, texts)), returns="logits", class_names=["bad", "good"])
    with pytest.raises(heedmap.InputError, match="prediction differs"):
        heedmap.batch(other, rows, tmp_path / "run")
    assert verdict_in(report_of(model.explain(TEXT))).tone == "pass"

    code = "import heedmap\ndef build(): return heedmap.wrap(lambda texts: list(map(len, texts)), returns='values')"
    run_heedmap(["explain", f"{file_of('own.py', code)}:build", "--text", "a bc", "--out", str(tmp_path / "why.json")])
    assert heedmap.read(tmp_path / "why.json").values[:, 0].tolist() == [2, 3]
