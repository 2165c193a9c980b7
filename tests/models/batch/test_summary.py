import csv
import io
from dataclasses import replace

import pytest
import torch

import heedmap
from benchmarks.planted_shortcut import SHORTCUT
from heedmap.app.views.dataset import listing_csv, summary_report
from heedmap.models.batch.folder import Batch
from heedmap.models.batch.resume import claimed
from heedmap.models.batch.summary import Summary
from tests.app.test_classifier_outputs import text_model
from tests.cases import classify
from tests.models.batch.test_labels import QUICK
from tests.models.batch.toy import Toy
from tests.support import ASSETS, file_of

MANIFEST = {"task": "toy", "model": "toy", "weights_sha256": "", "method": "", "check": False, "heads": "all"}
COLUMNS = ("features", "values", "correct", "confidence", "verdict", "slices", "head_values")
ROWS = [
    (["a", "a", "b", None], [2.0, 1.0, -1.0, 50.0], True, 0.9, "pass", {"site": "north"}, [1.0, -3.0]),
    (["a", "c"], [-100.0, 100.0], False, 0.9, "fail", {"site": "north"}, [-2.0, 1.0]),
    (["b"], [0.0], False, 0.6, "inconclusive", {"site": "south"}, None),
    (["b"], [7.0], None, 0.99, None, {"site": "south"}, None),
]


@pytest.fixture
def summary(tmp_path):
    rows = [dict(zip(COLUMNS, row, strict=True)) | {"signed": True, "method": "auto"} for row in ROWS] + [
        {"error": "Bad."}
    ]
    for at, row in enumerate(rows):
        row |= {"position": at, "id": f"row {at}", "heads": row.get("head_values") and ["q/k/0/0", "q/k/0/1"]}
    with claimed(tmp_path, {**MANIFEST, "arguments": {}}) as batch:
        batch.write_part(rows[:2], (), "")
        batch.write_part(rows[2:], (), "")
    return Summary.of(batch)


def test_shares_are_as_worked_out_by_hand(summary):
    features = summary.features()

    assert features["overall"].to_dict() == pytest.approx({"a": 1.25 / 4, "b": 1.25 / 4, "c": 0.5 / 4})
    assert features["where_present"].to_dict() == pytest.approx({"a": 1.25 / 2, "b": 1.25 / 3, "c": 0.5})
    assert features["raises"].to_dict() == pytest.approx({"a": 0.75 / 1.25, "b": 1 / 1.25, "c": 1})
    assert summary.by_slice("site")["south"].features()["overall"].to_dict() == {"b": 0.5}
    assert summary.rows["leans_on"].dropna().to_dict() == {0: "a", 1: "a", 3: "b"}


def test_filters_and_accuracy_leave_out_inputs_with_no_label(summary):
    names = ("Wrong", "Confident and wrong", "Failed its checks", "Not explained")

    assert [list(summary.filtered(name).rows.index) for name in names] == [[1, 2], [1], [1], [4]]
    assert list(summary.filtered("All", " ROW 3").rows.index) == [3]
    assert len(summary.filtered("All", "(")) == 0
    assert summary.metrics() == {"Accuracy": pytest.approx(1 / 3)}


def test_head_importance_is_the_mean_size_over_the_inputs_that_have_it(summary):
    assert summary.heads().to_numpy().tolist() == [["q/k", 0, 0, 1.5], ["q/k", 0, 1, 2.0]]


def test_an_unmeasured_feature_is_not_a_zero_and_a_diffuse_verdict_is_not_a_failure(tmp_path):
    values = [[3.0, 1.0, None], [None, 2.0, None]]
    common = {"features": ["a", "b", "c"], "signed": True, "verdict": "inconclusive", "failed_checks": []}
    common |= {"method": "auto"}
    with claimed(tmp_path, {**MANIFEST, "arguments": {}}) as batch:
        batch.write_part([common | {"position": at, "values": some} for at, some in enumerate(values)], (), "")
    summary = Summary.of(batch)
    features = summary.features()

    assert features["overall"].dropna().to_dict() == {"a": 0.75, "b": 0.625}
    assert features[["inputs", "unmeasured"]].to_numpy().tolist() == [[1, 1], [2, 0], [0, 2]]
    assert summary.count("Failed its checks") == 0


def test_a_data_set_of_values_gets_errors_and_no_accuracy(tmp_path):
    inputs = [{"text": "the film", "label": label} for label in (0, "7", "high")]
    summary = Summary.of(
        heedmap.batch(text_model([3.0], problem_type="regression"), inputs, tmp_path, method="gradient")
    )
    expected = {"Mean absolute error": 3.5, "Root mean squared error": 12.5**0.5}
    assert summary.metrics() == pytest.approx(expected, abs=0.01)
    assert "not a number" in summary.rows["error"][2]


def test_values_are_read_as_people_write_them_and_a_missing_one_is_no_label(tmp_path):
    network, tokenizer = classify.tiny_classifier(1, problem_type="regression")
    network.classifier.weight.data, network.classifier.bias.data = torch.zeros(1, 16), torch.zeros(1)
    table = file_of("in.csv", "text;label\nthe film;1,1\nthe film;−2.21\nthe film;n/a\nthe film;".encode())

    batch = heedmap.batch(heedmap.wrap(network, tokenizer), table, tmp_path, **QUICK)

    rows = batch.results()
    assert list(rows["absolute_error"][:2]) == pytest.approx([1.1, 2.21])
    assert rows["error"].isna().all() and rows["label"][2:].isna().all()
    assert Summary.of(batch).metrics()["Mean absolute error"] == pytest.approx(1.655)


def test_the_pages_example_shows_it_too():
    assert Summary.of(Batch.open(ASSETS / "examples" / "dataset")).findings.confirmed[0].pattern == SHORTCUT


def test_a_wrapped_module_takes_arguments_of_any_name(tmp_path):
    def problem(network, *, row):
        x = torch.tensor([row])
        units = [heedmap.Unit("column", name) for name in "ab"]
        return heedmap.Problem(
            inputs=(x,), baselines=(0 * x,), score=network, units=units, targets=[heedmap.Target("y")]
        )

    network = torch.nn.Linear(2, 1)
    network.weight.data = torch.tensor([[1.0, -3.0]])

    batch = heedmap.batch(heedmap.wrap(network, problem=problem), [{"row": [1.0, 1.0], "label": 1}], tmp_path)

    assert Summary.of(batch).features()["overall"].to_dict() == pytest.approx({"b": 0.75, "a": 0.25})
    assert Summary.of(batch).metrics() == {}


class Cautious(Toy):
    def build(self, *, numbers):
        problem = super().build(numbers=numbers)
        warnings = [f"{len(numbers)} numbers are many."] * (len(numbers) > 1) + ["pO2 is low."] * (numbers[0] < 0)
        return replace(problem, case=replace(problem.case, warnings=warnings))


def test_warnings_are_counted_by_kind_in_the_batch_its_report_and_its_table(tmp_path):
    rows = [[1.0], [-1.0, 1.0], [1.0, 1.0, 1.0], [-1.0], [1.0, 1.0]]

    batch = heedmap.batch(Cautious(), [{"numbers": row} for row in rows], tmp_path, method="gradient")

    assert Batch.open(tmp_path).warnings == {"For example: 2 numbers are many.": 3, "pO2 is low.": 2}
    summary = Summary.of(batch)
    assert "2 inputs: pO2 is low." in summary_report(summary) and summary.count("With warnings") == 4
    table = csv.DictReader(io.StringIO(listing_csv(summary).decode("utf-8-sig")))
    assert [row["Warnings"] for row in table][:2] == ["", "2 numbers are many. pO2 is low."]
