"""Every input is predicted before any is explained, and the wrong and the unsure are explained first."""

import pandas as pd
import pytest

import heedmap
from heedmap import InputError
from heedmap.app.views import dataset as view
from heedmap.attribution import progress
from heedmap.models.batch.folder import Batch
from heedmap.models.batch.run import STAGE
from heedmap.models.batch.summary import Summary
from tests.models.batch.reviews import judge, reviews, verified

ROWS = reviews(40, ["verified"])
ROWS[5] |= {"text": "the lid is a lid", "label": "bad"}  # right, and barely so
WRONG = [at for at, row in enumerate(ROWS) if row["label"] == "bad" and "verified" in row["text"]]


class _Stop(BaseException):
    pass


def stopped_after(count, folder):
    def stop(stage, *_):
        if stage == STAGE and Batch.open(folder).results()["method"].count() >= count:
            raise _Stop

    with pytest.raises(_Stop), progress.listening(stop):
        heedmap.batch(judge(verified), ROWS, folder)
    return Batch.open(folder)


def test_the_accuracy_is_known_after_one_call_for_each_input(tmp_path):
    calls, told = [], []
    model = judge(verified, calls)
    calls.clear()

    heedmap.batch(model, ROWS, tmp_path, on_predictions=lambda batch: told.append((list(calls), repr(batch))))

    ((called, summary),) = told
    assert called == [row["text"] for row in ROWS]
    assert "Explained 0 of 40" in summary and f"{len(WRONG)} of 40 wrong" in summary


def test_the_wrong_rows_are_explained_first_and_then_the_unsure(tmp_path):
    first, then = (stopped_after(len(WRONG) + more, tmp_path / str(more)).results() for more in (0, 1))

    assert first.dropna(subset="method")["position"].tolist() == WRONG
    assert then.loc[5, "method"] == "auto" and then["method"].count() < 20


def test_a_stopped_run_summarises_what_it_has_and_goes_on_to_the_same_results(tmp_path):
    stopped = stopped_after(len(WRONG), tmp_path / "run")
    summary = Summary.of(stopped)
    assert summary.metrics() == {"Accuracy": 1 - len(WRONG) / 40} and summary.count("Not explained") == 40 - len(WRONG)
    assert f"{len(WRONG)} of 40" in view.summary_report(summary)
    for experiment in (
        lambda: stopped.findings(judge(verified)),
        lambda: stopped.try_edit("a", "my", model=judge(verified)),
    ):
        with pytest.raises(InputError, match="not explained yet"):
            experiment()
    assert len(heedmap.compare(stopped, stopped).rows) == len(WRONG)

    resumed = heedmap.batch(judge(verified), ROWS, tmp_path / "run")

    whole = heedmap.batch(judge(verified), ROWS, tmp_path / "whole")
    assert resumed.reused == len(WRONG)
    pd.testing.assert_frame_equal(resumed.results(), whole.results())
    pd.testing.assert_frame_equal(resumed.findings(), whole.findings())


def test_an_input_whose_explanation_fails_still_counts_in_the_accuracy(tmp_path):
    def fussy(words):
        if "verified" in words and len(words) < 8:
            raise ValueError("Too short.")
        return verified(words)

    batch = heedmap.batch(judge(fussy), ROWS, tmp_path)

    assert batch.manifest["failed"] >= len(WRONG) and f"{len(WRONG)} of 40 wrong" in repr(batch)
    assert f"{batch.manifest['failed']} rows could not be explained, and are not counted" in repr(batch)


def test_a_run_that_has_only_predicted_takes_other_settings(tmp_path):
    stopped_after(0, tmp_path)

    assert heedmap.batch(judge(verified), ROWS[:5], tmp_path, method="occlusion").manifest["inputs"] == 5


def test_a_long_stream_finishes_the_rows_that_a_stopped_run_left_waiting(tmp_path, monkeypatch):
    stopped_after(1, tmp_path)
    monkeypatch.setattr("heedmap.models.batch.run._RECORDS_HELD", 10)

    assert heedmap.batch(judge(verified), iter(ROWS), tmp_path).results()["method"].count() == 40


def test_inputs_that_change_between_two_readings_stop_the_run(tmp_path):
    rows = list(ROWS)

    with pytest.raises(InputError, match="changed during the run"):
        heedmap.batch(judge(verified), rows, tmp_path, on_predictions=lambda _: rows.reverse())


def test_an_output_that_predict_refuses_is_still_explained(tmp_path):
    rows = [{"source": "0110", "output": "1001"}, {"source": "0011"}]

    results = heedmap.batch("bit-patterns", rows, tmp_path, columns={"output": "output"}).results()

    assert results["method"].tolist() == ["auto", "auto"]
