"""A new text task is one file and one row: examples/next_sentence.py, against the stock model on retyped text."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from streamlit.testing.v1 import AppTest

import heedmap
from examples import next_sentence
from heedmap.app.cli import explain
from heedmap.app.workbench import navigation
from heedmap.models.core import registry
from heedmap.models.core.readouts import Outputs
from heedmap.models.core.schema import ClassPrediction, TextInputs
from heedmap.models.text.model import EncoderModel
from tests.app.pages import run_until
from tests.cases.heads import tiny_bert

FIRST, SECOND = "the film was warm", "slow at the start"
ROW = next_sentence.__doc__[next_sentence.__doc__.index("Task(") : next_sentence.__doc__.rindex(",\n\n")]


@pytest.fixture(scope="module")
def stock():
    return tiny_bert("BertForNextSentencePrediction")


@pytest.fixture(scope="module")
def folder(stock, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-bert")
    for part in stock:
        part.save_pretrained(folder)
    return folder


@pytest.fixture
def model(folder, monkeypatch):
    """With the very row that the example tells its reader to add."""
    monkeypatch.setitem(registry.TASKS, "next_sentence", eval(ROW, vars(registry) | vars(next_sentence)))
    return heedmap.load(folder)


@torch.no_grad()
def odds(stock, first, second):
    """The stock model's log-odds that the second follows."""
    network, tokenizer = stock
    follows, does_not = network(**tokenizer(first, second, return_tensors="pt")).logits[0].tolist()
    return follows - does_not


def deletions(stock, first=FIRST, second=SECOND):
    """How far the predicted answer's log-odds fall when the sentences are typed without each word."""
    own, words = odds(stock, first, second), [first.split(), second.split()]
    shorter = [[" ".join(side[:at] + side[at + 1 :]) for at in range(len(side))] for side in words]
    after = [*(odds(stock, text, second) for text in shorter[0]), *(odds(stock, first, text) for text in shorter[1])]
    return np.sign(own) * (own - np.array(after))


def test_it_predicts_and_deletes_as_the_stock_model_does(model, stock):
    own = odds(stock, FIRST, SECOND)

    predicted, result = model.predict(FIRST, SECOND), model.explain(FIRST, SECOND, method="occlusion")

    assert (predicted.follows, predicted.probability) == (own > 0, pytest.approx(1 / (1 + np.exp(-abs(own))), abs=1e-5))
    assert result.prediction == pytest.approx({"follows": predicted.follows, "probability": predicted.probability})
    assert [unit.kind for unit in result.units] == ["first"] * 4 + ["second"] * 4
    assert result.values[:, 0] == pytest.approx(deletions(stock), abs=1e-4)


def test_its_verdict_reports_what_retyping_gives(model, stock):
    result = model.explain(FIRST, SECOND)

    gone = {(unit.kind, unit.label) for unit in result.evidence}
    texts = {"first": FIRST, "second": SECOND}
    left = [" ".join(word for word in text.split() if (kind, word) not in gone) for kind, text in texts.items()]
    own = odds(stock, FIRST, SECOND)
    assert gone and result.targets[0].checks["challenge"]["effect"] == pytest.approx(
        np.sign(own) * (own - odds(stock, *left)), abs=1e-4
    )


def test_it_gets_attention_heads_and_patching(model, stock):
    network, tokenizer = stock
    study, other = model.study(FIRST, SECOND), "the film was slow"
    result = study.explain("attention")

    network.set_attn_implementation("eager")
    maps = network(**tokenizer(FIRST, SECOND, return_tensors="pt"), output_attentions=True).attentions
    np.testing.assert_allclose(result.attention[0].heads[1, 0], maps[1][0, 0].detach(), atol=1e-6)
    assert len(study.head_importance()) == 4
    # Of the last layer, the head reads only the first position, so patching that brings back the whole change.
    patched = study.patch({"first": other}, over="residual", exact=True)
    values = {
        (unit.layer, unit.position): value for unit, value in zip(patched.units, patched.values[:, 0], strict=True)
    }
    own = odds(stock, FIRST, SECOND)
    assert values[1, 0] == pytest.approx(np.sign(own) * (own - odds(stock, other, SECOND)), abs=1e-4)


def test_its_texts_are_checked_under_their_own_names(model):
    with pytest.raises(heedmap.InputError, match="The second sentence is empty"):
        model.explain(FIRST, " ")
    with pytest.raises(heedmap.InputError, match=r"two texts have .* at most 64"):
        model.explain(FIRST * 20, SECOND)


def test_the_table_can_import_it_with_no_wait_for_torch():
    program = "import sys, examples.next_sentence; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True, cwd=Path(__file__).parents[2])


def test_it_gets_flags(model, folder, stock, tmp_path):
    command = runpy.run_path(explain.__file__)["explain"]  # whose flags are made as it is imported
    flags = ["--first", FIRST, "--second", SECOND, "--method", "occlusion", "--out", str(tmp_path / "why.json")]

    assert CliRunner().invoke(command, [str(folder), *flags], catch_exceptions=False).exit_code == 0

    assert heedmap.read(tmp_path / "why.json").values[:, 0] == pytest.approx(deletions(stock), abs=1e-4)


def test_it_gets_a_batch_that_marks_its_prediction(model, stock, tmp_path):
    table = tmp_path / "pairs.csv"
    table.write_text(f"first,second,label\n{FIRST},{SECOND},true\n{SECOND},{FIRST},false\n")

    rows = heedmap.batch(model, table, tmp_path / "run", method="occlusion").results()

    follows = [odds(stock, FIRST, SECOND) > 0, odds(stock, SECOND, FIRST) > 0]
    assert list(rows["follows"]) == follows and list(rows["correct"]) == [follows[0], not follows[1]]
    assert list(rows["values"][1]) == pytest.approx(deletions(stock, SECOND, FIRST), abs=1e-4)


def test_a_label_that_is_neither_true_nor_false_is_not_marked_wrong(model, tmp_path):
    rows = [{"first": FIRST, "second": SECOND, "label": label} for label in ("follows", 1)]

    errors = heedmap.batch(model, rows, tmp_path, method="gradient", check=False).results()["error"]

    assert "must say true or false" in errors[0] and errors.isna()[1]


def test_its_result_records_what_it_takes_to_explain_it_again(model):
    result = model.explain(FIRST, SECOND, units="sentences", baseline="pad", method="occlusion")

    assert model.explain(**result.inputs, method="occlusion").values == pytest.approx(result.values)


def test_a_class_at_one_token_follows_it_through_deletions(monkeypatch):
    class WordModel(EncoderModel):
        task = "word"

        def _decode(self, inputs, encoded, output):
            return Outputs(["a", "b"], "logits").decode(output, "a", place=encoded.place(2, str))

    row = registry.Task(
        "word",
        "Word",
        next_sentence.NextSentenceInputs,
        ClassPrediction,
        lambda: WordModel,
        architectures={"ForTokenClassification": "AutoModelForTokenClassification"},
    )
    monkeypatch.setitem(registry.TASKS, "tag", row)
    monkeypatch.setitem(registry.TASKS, "word", row)
    network, tokenizer = tiny_bert("BertForTokenClassification", num_labels=2)
    model = heedmap.wrap(network.eval(), tokenizer)

    result = model.explain(FIRST, SECOND, method="occlusion", check=False)

    def odds_at(position, first):
        return -network(**tokenizer(first, SECOND, return_tensors="pt")).logits[0, position].diff().item()

    assert result.values[0, 0] == pytest.approx(odds_at(2, FIRST) - odds_at(1, "film was warm"), abs=1e-4)
    assert not result.measured[1, 0]


def test_an_input_may_not_have_the_name_of_a_methods_option():
    class Clashing(TextInputs):
        seed: int = 0

    with pytest.raises(TypeError, match="seed is both an input"):
        registry.Task("clash", "Clash", Clashing)


def test_its_result_is_painted_and_its_file_is_checked(model, tmp_path):
    saved = heedmap.export(model.explain(FIRST, SECOND, method="occlusion"), tmp_path / "why.json")

    report = heedmap.export(heedmap.read(saved), tmp_path / "why.html").read_text("utf-8")

    assert all(text in report for text in ("Next sentence", "First sentence", "Second sentence", "hm-mark"))
    whole = saved.read_text("utf-8")
    for key in ("follows", "start", "second"):
        saved.write_text(whole.replace(f'"{key}":', '"other":'), "utf-8")
        with pytest.raises(heedmap.InputError, match=f"{key}: Field required"):
            heedmap.read(saved)


def test_it_gets_a_form(model, stock, monkeypatch):
    monkeypatch.setattr("heedmap.app.workbench.models.model_picker", lambda tasks: model)
    page = AppTest.from_file(navigation.HERE / "pages" / navigation.GENERAL, default_timeout=60)
    page.session_state["page"] = registry.MORE_MODELS

    first, second = page.run().text_area
    assert (first.label, second.label) == ("First sentence", "Second sentence")
    first.set_value(FIRST)
    second.set_value(SECOND)

    chance = f"{1 / (1 + np.exp(-abs(odds(stock, FIRST, SECOND)))):.3g}"
    run_until(page, f"probability: {chance}<")
