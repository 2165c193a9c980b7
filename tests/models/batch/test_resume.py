"""A rerun makes again whatever is damaged or out of date, and nothing else."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import heedmap
from heedmap import InputError
from tests.models.batch.toy import Toy, items

HERE = Path(__file__).parent
STORED_INPUTS = [{"id": "a", "numbers": [0.5, -0.25], "label": "up", "site": "north"}, {"id": "b", "numbers": []}]


def zeroed(content, start, length):
    return content[:start] + bytes(len(content[start : start + length])) + content[start + length :]


DAMAGE = {
    "missing": Path.unlink,
    "empty": lambda file: file.write_bytes(b""),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:-100]),
    "zeroed": lambda file: file.write_bytes(zeroed(file.read_bytes(), 300, 200)),
    "another part": lambda file: shutil.copy(file.with_name("part-0000000000.parquet"), file),
}


def assert_same(folder, other):
    for table in ("results", "explanations"):
        pd.testing.assert_frame_equal(pd.read_parquet(folder / table), pd.read_parquet(other / table))


def reopened(folder):
    return heedmap.batch(Toy(), items(20), folder, method="gradient")


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*.*")}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return heedmap.batch(Toy(), items(20), tmp_path_factory.mktemp("finished"), method="gradient").folder


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


@pytest.mark.parametrize("table", ["results", "explanations"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_part_is_all_that_is_run_again(table, damage, folder, finished):
    DAMAGE[damage](folder / table / "part-0000000008.parquet")
    model = Toy()

    batch = heedmap.batch(model, items(20), folder, method="gradient")

    assert (model.seen, batch.reused) == ([item["numbers"] for item in items(20)[8:16]], 12)
    assert_same(folder, finished)


def test_no_zeroed_stretch_of_results_passes_for_other_results(folder):
    batch = reopened(folder)
    *others, file = batch.files()
    for other in others:
        other.unlink()
    content, rows = file.read_bytes(), batch.rows(16)

    for start in range(0, len(content), 53):
        file.write_bytes(zeroed(content, start, 12))
        assert not list(batch.sound_parts()) or batch.rows(16) == rows


def test_a_finished_batch_that_has_lost_results_says_so(folder):
    batch = reopened(folder)
    batch.files()[-1].unlink()

    with pytest.raises(InputError, match="16 of its 20 results"):
        batch.results()


def test_damaged_parts_of_other_sizes_leave_nothing_behind(folder, tmp_path):
    for file in heedmap.batch(Toy(), items(23), folder, method="gradient").files()[-2:]:  # they start at 16 and 20
        file.write_bytes(b"")

    heedmap.batch(Toy(), items(23), folder, method="gradient")

    assert_same(folder, heedmap.batch(Toy(), items(23), tmp_path / "whole", method="gradient").folder)


def test_a_mended_row_is_all_that_is_run_again(finished, tmp_path):
    some = items(20)
    some[3], some[10] = "broken", some[10] | {"numbers": []}
    heedmap.batch(Toy(), some, tmp_path, method="gradient")

    for position, failed in ((10, 1), (3, 0)):
        some[position], model = items(20)[position], Toy()
        batch = heedmap.batch(model, some, tmp_path, method="gradient", findings=False)
        assert (model.seen, batch.manifest["failed"]) == ([some[position]["numbers"]], failed)
    assert_same(tmp_path, finished)


@pytest.mark.parametrize("shared", [False, True])
def test_an_edited_file_redoes_the_rows_that_name_it(shared, tmp_path):
    file = tmp_path / "numbers.json"
    named = {"file": str(file)}
    (own := tmp_path / "own.json").write_text("[1.0]")
    some = [{"file": str(own)}, {"id": "named"} if shared else named]

    for text, seen in ((None, [[1.0]]), ("[2.0]", [[2.0]]), ("[2.0]", []), ("[3.0]", [[3.0]])):
        if text:
            file.write_text(text)
        model = Toy()
        batch = heedmap.batch(model, some, tmp_path / "run", method="gradient", **named if shared else {})
        assert model.seen == seen
    assert batch.explanation(1).inputs["text"] == "[3.0]"


def test_a_corrected_label_is_marked_again(folder):
    some = items(20)
    some[5]["label"] = "down"
    before = reopened(folder).results()["correct"]

    batch = heedmap.batch(Toy(), some, folder, method="gradient")

    assert (batch.reused, list(batch.results().index[batch.results()["correct"] != before])) == (19, [5])


def test_other_inputs_do_not_even_fill_a_damaged_part(folder):
    reopened(folder).files()[0].write_bytes(b"")
    before = contents(folder)

    with pytest.raises(InputError, match=r"other inputs \(input 9, 'n8'"):
        heedmap.batch(Toy(), items(21)[1:], folder, method="gradient")

    assert contents(folder) == before


@pytest.mark.parametrize(("sample", "rerun"), [("format_1", 2), ("format_1_with_hashes", 1)])
def test_a_stored_batch_is_kept_and_then_mended(sample, rerun, tmp_path):
    folder = shutil.copytree(HERE / sample, tmp_path / "run")
    assert heedmap.batch(Toy(), STORED_INPUTS, folder, method="gradient_x_input", check=False).reused == 2
    model = Toy()

    batch = heedmap.batch(
        model, [STORED_INPUTS[0], {"id": "b", "numbers": [1.0]}], folder, method="gradient_x_input", check=False
    )

    assert (len(model.seen), batch.manifest["failed"], batch.arguments(0)) == (rerun, 0, {"numbers": [0.5, -0.25]})
