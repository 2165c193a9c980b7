import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import heedmap
from heedmap import InputError
from heedmap.attribution import progress
from heedmap.models.batch.columns import Item
from heedmap.models.batch.folder import LATER_COLUMNS, Batch
from heedmap.models.batch.resume import LARGEST_PART, claimed, fingerprint
from heedmap.models.batch.run import STAGE
from heedmap.models.batch.summary import Summary
from tests.models.batch.toy import Toy, items

FORMAT_1 = Path(__file__).parent / "format_1"


def test_pandas_reads_one_row_for_each_input_in_order(tmp_path):
    some = items(30)

    heedmap.batch(Toy(), some, tmp_path, method="gradient_x_input")

    rows = pd.read_parquet(tmp_path / "results")
    assert list(rows["id"]) == [item["id"] for item in some]
    assert rows["error"].isna().all()
    for item, row in zip(some, rows.itertuples(), strict=True):
        numbers = np.array(item["numbers"])
        assert row.score == pytest.approx(math.tanh(numbers.sum()))
        assert row.values == pytest.approx(numbers / math.cosh(numbers.sum()) ** 2)
        assert row.correct == (numbers.sum() > 0)


def test_bad_inputs_are_recorded_and_the_rest_go_on(tmp_path):
    some = items(20)
    some[:8] = ["broken"] * 8  # a whole part with no values must keep the columns' types
    some[9] = {"numbers": []}
    some[11] = {"numbers": ["a"]}
    some[12] = {"numbers": [1.0], "method": "magic"}
    some[13] = {"id": "\ud800", "numbers": [1.0], "label": {"a": 1}}

    batch = heedmap.batch(Toy(), some, tmp_path)

    errors = pd.read_parquet(tmp_path / "results")["error"]
    assert list(errors.dropna().index) == [*range(8), 9, 11, 12, 13]
    assert "input 1, is not an object" in errors[0] and errors[9] == "There are no numbers."
    assert (batch.manifest["inputs"], batch.manifest["failed"]) == (20, 12)


def test_a_killed_run_resumes_with_nothing_lost_or_doubled(tmp_path):
    some = items(60)
    some[35]["deadly"] = str(tmp_path / "died")
    program = (
        "import sys, json; import heedmap; from tests.models.batch.toy import *;"
        "heedmap.batch(Toy(), json.load(sys.stdin), sys.argv[1])"
    )
    given = json.dumps(some).encode()
    killed = subprocess.run(
        [sys.executable, "-c", program, tmp_path / "out"], input=given, cwd=Path(__file__).parents[3]
    )
    kept = len(Batch.open(tmp_path / "out").results())
    assert (killed.returncode, 0 < kept <= 35, Batch.open(tmp_path / "out").manifest["finished"]) == (-9, True, False)
    (tmp_path / "out/results/.half.partial").write_bytes(b"PAR1")
    model = Toy()

    resumed = heedmap.batch(model, some, tmp_path / "out", findings=False)

    assert len(model.seen) == 60 - kept
    pd.testing.assert_frame_equal(resumed.results(), heedmap.batch(Toy(), some, tmp_path / "whole").results())
    assert resumed.manifest["finished"] and not list(tmp_path.glob("out/*/.*"))


def test_added_inputs_and_a_deleted_part_are_all_that_is_run_again(tmp_path):
    heedmap.batch(Toy(), items(21), tmp_path).files()[1].unlink()
    model = Toy()

    batch = heedmap.batch(model, items(30), tmp_path, findings=False)

    assert len(model.seen) == 8 + 9
    assert list(batch.results()["position"]) == list(range(30))


@pytest.mark.parametrize(
    ("model", "some", "settings", "cause"),
    [
        (Toy(), items(20), {"method": "gradient"}, 'give method="auto"'),
        (Toy(), items(20), {"check": True}, 'give check="quick"'),
        (Toy(), items(20), {"steps": 4}, "steps"),
        (Toy(2.0), items(20), {}, "other weights"),
        (Toy(), items(8), {}, "other inputs"),
        (Toy(), [*items(19), {"id": "n19", "numbers": [9.0]}, *items(30)], {}, "other inputs"),
    ],
)
def test_other_settings_weights_or_inputs_are_refused_and_change_nothing(model, some, settings, cause, tmp_path):
    heedmap.batch(Toy(), items(20), tmp_path)
    before = {file: file.read_bytes() for file in tmp_path.rglob("[!.]*.*")}

    with pytest.raises(InputError, match=cause):
        heedmap.batch(model, some, tmp_path, **settings)

    assert {file: file.read_bytes() for file in tmp_path.rglob("[!.]*.*")} == before


def test_a_folder_with_no_results_yet_takes_any_settings(tmp_path):
    with pytest.raises(InputError, match="holds no inputs"):
        heedmap.batch(Toy(), [], tmp_path)

    assert heedmap.batch(Toy(), items(2), tmp_path, method="gradient").manifest["method"] == "gradient"


def test_a_run_in_which_every_input_failed_is_replaced(tmp_path):
    heedmap.batch(Toy(), items(30), tmp_path, file="misspelt")

    assert list(heedmap.batch(Toy(), items(2), tmp_path).results()["error"].isna()) == [True, True]


@pytest.mark.parametrize("file", ["batch.json", "results/part-0000000000.parquet"])
def test_somebody_elses_files_are_not_overwritten(file, tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / file).write_text("mine")

    with pytest.raises(InputError):
        heedmap.batch(Toy(), items(2), tmp_path)

    assert (tmp_path / file).read_text() == "mine"


def test_two_runs_cannot_write_to_one_folder(tmp_path):
    manifest = heedmap.batch(Toy(), items(2), tmp_path).manifest

    with claimed(tmp_path, manifest), pytest.raises(InputError, match="Another run"):
        heedmap.batch(Toy(), items(2), tmp_path)


def test_inputs_are_read_no_further_ahead_than_one_part(tmp_path):
    read, ahead = [], []

    class Stream:
        def __iter__(self):
            for item in items(600):
                read.append(item)
                yield item

    with progress.listening(lambda stage, done, _: stage == STAGE and ahead.append(len(read) - done)):
        heedmap.batch(Toy(), Stream(), tmp_path, method="gradient")

    assert len(read) == 600 and 0 < max(ahead) <= LARGEST_PART


def test_progress_counts_every_input_and_ends_at_the_total(tmp_path):
    heard = []

    with progress.listening(lambda stage, done, _: stage == STAGE and heard.append(done)):
        heedmap.batch(Toy(), items(30), tmp_path)

    assert heard == sorted(heard) and set(heard) == set(range(31))


def test_fingerprints_see_inside_arrays_and_frames():
    long = np.zeros(5000)
    changed = np.where(np.arange(5000) == 2500, 1.0, 0.0)

    for wrap in (np.array, lambda values: pd.DataFrame({"value": values})):
        marks = [fingerprint([Item("a", {"events": wrap(values)})]) for values in (long, long.copy(), changed)]
        assert marks[0] == marks[1] != marks[2]


def test_a_stored_batch_of_format_1_still_reads_and_is_what_we_write(tmp_path):
    stored = Batch.open(FORMAT_1)
    some = [{"id": "a", "numbers": [0.5, -0.25], "label": "up", "site": "north"}, {"id": "b", "numbers": []}]

    fresh = heedmap.batch(Toy(), some, tmp_path, method="gradient_x_input", check=False)

    assert stored.table().schema.equals(fresh.table().schema)
    assert {*stored.manifest, "defaults", "model_source", "notes", "reading"} == set(fresh.manifest)
    pd.testing.assert_frame_equal(pd.read_parquet(FORMAT_1 / "results"), fresh.table(LATER_COLUMNS).to_pandas())
    assert stored.explanation(0).values[:, 0] == pytest.approx(np.array([0.5, -0.25]) / math.cosh(0.25) ** 2)
    assert stored.arguments(0) == {"numbers": [0.5, -0.25]}
    assert Summary.of(stored).metrics() == {"Accuracy": 1.0}


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("batch.json", b'{"format": 2}', "Upgrade Heedmap"),
        ("batch.json", b"[1]", "damaged"),
        ("batch.json", b'{"format": 1}', "damaged"),
        ("results/part-0000000000.parquet", b"PAR1", "damaged"),
        ("explanations/part-0000000000.parquet", b"", "damaged"),
    ],
)
def test_a_damaged_or_newer_batch_gets_a_message(file, content, cause, tmp_path):
    heedmap.batch(Toy(), items(2), tmp_path)
    (tmp_path / file).write_bytes(content)

    with pytest.raises(InputError, match=cause):
        Summary.of(Batch.open(tmp_path))
        Batch.open(tmp_path).explanation(0)
