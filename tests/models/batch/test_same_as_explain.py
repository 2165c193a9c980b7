"""A batch gives what `explain` gives, for every task."""

import pandas as pd
import pytest
import torch

import heedmap
from heedmap.models.batch.findings import tolerance_of
from heedmap.models.batch.patterns import Level, Pattern, Seen
from heedmap.models.batch.scoring import scoring_for
from heedmap.models.batch.summary import Summary
from heedmap.models.batch.trials import Experiment, Visit
from tests.cases import all_cases, classify, graph, qa, risk, seq2seq

CASES = all_cases()
PASSAGES = [qa.INPUTS["passage"], "Trains cross the old bridge.", "The bridge opened in 1932.", "It opened.", "Daily"]
QUESTIONS = [qa.INPUTS["question"], "When?", "The old bridge was opened when?"]
MANY = {
    "qanet": (qa.qanet, [{"question": one, "passage": other} for one in QUESTIONS for other in PASSAGES]),
    "bert": (qa.bert, [{"question": one, "passage": other} for one in QUESTIONS for other in PASSAGES]),
    "roberta": (qa.roberta, [{"question": "When?", "passage": passage} for passage in PASSAGES]),
    "risk": (
        risk.tiny_model,
        [{"events": risk.synthetic_events(at, 10 + 7 * at), "window_hours": (8, 12, 60)[at % 3]} for at in range(9)],
    ),
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def assert_same(found, expected):
    assert found.units == tuple(expected.units)
    assert found.prediction == pytest.approx(dict(expected.prediction), abs=1e-4)
    assert found.values == pytest.approx(expected.values, abs=2e-3 * abs(expected.values).max())
    assert [one.score for one in found.targets] == pytest.approx([one.score for one in expected.targets], abs=1e-3)


@pytest.mark.parametrize("name", CASES)
def test_every_task_runs_and_can_be_summed_up(name, tmp_path):
    model, inputs = CASES[name]()
    expected = model.explain(**inputs, check=False)

    batch = heedmap.batch(model, [{**inputs, "id": "a"}, {"id": "empty"}, inputs], tmp_path)

    rows = batch.results()
    assert list(rows["id"]) == ["a", "empty", "2"] and list(rows["error"].notna()) == [False, True, False]
    assert_same(batch.explanation(2), expected)
    expected = batch.explanation(0).to_frame().groupby("unit")["value"].sum(min_count=1)
    assert rows["values"][0] == pytest.approx(expected.to_numpy(), nan_ok=True)
    summary = Summary.of(batch)
    assert summary.features()["overall"].sum() == pytest.approx(1)
    problem = model.study(**inputs).problem
    assert len(summary.heads()) == (len(problem.internals.heads) if problem.internals and problem.attention else 0)


@pytest.mark.parametrize("name", [name for name in CASES if name != "heads-unmasked"])  # which predicts nothing
def test_every_tasks_first_pass_and_stored_input_give_the_explained_prediction(name, tmp_path):
    model, inputs = CASES[name]()
    first = []
    batch = heedmap.batch(model, [inputs], tmp_path, on_predictions=lambda batch: first.extend(batch.rows(0)))
    (row,), scoring = batch.explained_rows(), scoring_for(batch.manifest["task"])
    assert all(one["prediction"] in (None, row["prediction"]) for one in first)
    result = batch.explanation(0)
    if not scoring.predicts_alone or scoring.arguments(result, batch.arguments(0)) is None:
        return
    level = Level.of(result, scoring, tolerance_of(batch, scoring))
    patterns = [Pattern(level.kind, (name,)) for name in Seen.of(row, level).places]

    trials, causes = Experiment(scoring, level).trials(model, [Visit(row, patterns, has_controls=True)])

    assert not causes and trials


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("method", ["integrated_gradients", "gradient_x_input"])
@pytest.mark.parametrize("name", MANY)
def test_a_batch_gives_each_input_the_result_that_it_gets_alone(name, method, device, tmp_path):
    build, many = MANY[name]
    model = build()
    # A passage of one word has no log-odds.
    settings = {"method": method, "check": False} | ({"score": "span_logit"} if model.task == "qa" else {})
    expected = [model.explain(**one, **settings) for one in many[:8]]
    model.network.to(device)

    batch = heedmap.batch(model, many[:8], tmp_path, **settings)

    for at, own in enumerate(expected):
        assert_same(batch.explanation(at), own)


def marks(model, inputs, labels, folder):
    rows = heedmap.batch(model, [{**inputs, "label": label} for label in labels], folder, method="gradient").results()
    return rows, [row.correct if pd.isna(row.error) else "error" for row in rows.itertuples()]


def test_answers_are_marked_as_squad_marks_them(tmp_path):
    model = qa.qanet()
    answer = model.predict(**qa.INPUTS).answer
    labels = [f"The {answer.upper()}!", ["zebra", answer], {"text": ["zebra"]}, None]

    rows, found = marks(model, qa.INPUTS, labels, tmp_path)

    assert found == [True, True, False, None]
    assert list(rows["f1"][:3]) == [1, 1, 0]


def test_a_class_is_named_by_name_or_index_and_an_unknown_one_is_an_error(tmp_path):
    model, inputs = classify.CASES["bert"]()
    own = model.predict(**inputs)

    rows, found = marks(model, inputs, [own.label.lower(), own.index, (own.index + 1) % 3, "pos"], tmp_path)

    assert found == [True, True, False, "error"]
    assert list(rows["label"][:2]) == [own.label] * 2 and "none of the model's classes" in rows["error"][3]


def test_a_node_with_no_label_takes_its_graphs(tmp_path):
    model, data = graph.own(), graph.awkward_graph()
    data.y = torch.arange(12) % 3

    rows = heedmap.batch(
        model, [{"node": node} for node in range(12)], tmp_path, graph=data, method="gradient"
    ).results()

    assert list(rows["label"]) == graph.CLASSES * 4
    assert list(rows["correct"]) == [
        model.predict(graph=data, node=at).index == label for at, label in enumerate(data.y.tolist())
    ]
    assert set(rows["features"][7]) == {"node 1", "node 4", "node 8", "node 9", "the node itself"}


def test_an_output_is_marked_unless_it_was_forced(tmp_path):
    model, inputs = seq2seq.t5(), {"source": seq2seq.SOURCE, "max_tokens": 3}
    output = model.predict(**inputs).output

    assert marks(model, inputs, [output, "zebra"], tmp_path / "own")[1] == [True, False]
    assert marks(model, inputs | {"output": "die alte"}, [output], tmp_path / "forced")[1] == [None]


def test_an_outcome_is_set_against_the_risk(tmp_path):
    model, inputs = risk.CASES["last"]()
    high = model.predict(**inputs).risk >= 0.5

    assert marks(model, inputs, [1, "No", True, 0.0, "maybe"], tmp_path)[1] == [high, not high] * 2 + ["error"]


def test_a_column_that_a_modules_forward_does_not_take_is_a_slice(tmp_path):
    model, inputs = CASES["module-sensors"]()

    rows = heedmap.batch(model, [inputs | {"site": "north"}], tmp_path, method="gradient", check=False).results()

    assert rows["error"].isna().all() and rows["slices"][0] == [("site", "north")]
