import pandas as pd
import pytest

import heedmap
from heedmap import InputError
from heedmap.app.cli import main as run_heedmap
from heedmap.models.batch.edits import rewritten
from tests.models.batch.reviews import judge, reviews, verified
from tests.models.batch.toy import Toy, items

ROWS = reviews(30, ["verified"])


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    return heedmap.batch(judge(verified), ROWS, tmp_path_factory.mktemp("edits"), findings=False)


@pytest.mark.parametrize(
    ("text", "old", "new", "edited"),
    [
        ("He said the hero, he won.", "he", "she", "She said the hero, she won."),
        ("It is\n not  good", "not good", "bad", "It is\n bad"),
        ("I don’t mind; Don does", "don't", "do", "I do mind; Don does"),
        ("I don't, Don", "don", "Al", "I don't, Al"),
        ("a very very good film", "very", "", "a good film"),
        ("Costs $5 (a.b)", "a.b", r"\1", r"Costs $5 (\1)"),
        ("A film. ", "", "Verified.", "A film. Verified."),
        ("A film", "", ", sadly", "A film, sadly"),
        ("A film", "^", "Note:", "Note: A film"),
        ("我喜欢猫", "猫", "狗", "我喜欢狗"),
    ],
)
def test_a_rewrite_is_of_whole_words(text, old, new, edited):
    assert rewritten(text, old, new) == edited


@pytest.mark.parametrize("strength", [0.8, 2])
def test_another_function_is_refused_though_the_surest_rows_agree_with_it(strength, batch):
    # It differs on the very rows that the edit would change, so the rest would say that the edit changes nothing.
    with pytest.raises(InputError, match="very model"):
        heedmap.Batch.open(batch.folder).try_edit(
            "verified", "new", model=judge(lambda words: strength * verified(words))
        )


def test_an_edit_runs_on_the_rows_that_it_applies_to_and_lists_the_changed_first(batch):
    having = [row for row in ROWS if "verified" in row["text"]]

    tried = batch.try_edit("Verified", "checked")

    assert tried["id"].tolist() == [row["id"] for row in sorted(having, key=lambda row: row["label"])]
    changed = tried[tried["changed"]]
    assert changed["label"].eq("bad").all() and len(changed) == sum(row["label"] == "bad" for row in having) > 0
    assert set(changed[["before", "after", "correct_before", "correct_after"]].itertuples(False)) == {
        ("good", "bad", False, True)
    }
    assert tried["edited"].tolist() == [text.replace("verified", "checked") for text in tried["text"]]
    assert batch.try_edit("verifie", "checked").empty


def test_a_phrase_is_added_to_every_row(batch):
    tried = batch.try_edit("", "verified buyer")

    assert len(tried) == 30 and tried["after"].eq("good").all()
    assert tried["changed"].sum() == sum(row["label"] == "bad" and "verified" not in row["text"] for row in ROWS)


def test_a_string_of_symbols_is_edited_symbol_by_symbol(tmp_path):
    batch = heedmap.batch("pronouncer", [{"source": "knight"}], tmp_path, method="gradient", check=False)

    assert [batch.try_edit(*edit)["edited"].item() for edit in (("k", ""), ("", "s"))] == ["night", "knights"]


def test_a_row_that_the_edit_spoils_has_its_error_and_the_rest_go_on(tmp_path):
    batch = heedmap.batch(judge(), [{"text": "very very"}, {"text": "very poor"}], tmp_path)

    assert batch.try_edit("very", "")["error"].fillna("").str.contains("is empty").tolist() == [True, False]


def test_an_edit_that_cannot_be_tried_is_refused(batch, tmp_path):
    for arguments, cause in ((("", " "), "changes nothing"), ((None, "a"), "must be texts")):
        with pytest.raises(InputError, match=cause):
            batch.try_edit(*arguments)
    with pytest.raises(InputError, match="within"):
        batch.try_edit("a", "b", within="passage")
    with pytest.raises(InputError, match="none that can be retyped"):
        heedmap.batch(Toy(), items(2), tmp_path).try_edit("a", "b")


def test_the_command_shows_an_answer_that_an_edit_of_the_question_changes(tmp_path, capsys):
    passage = "Anna Berg opened the mill in 1851."
    row = {"question": "When was the mill opened?", "passage": passage, "label": "1851"}
    heedmap.batch("qanet", [row], tmp_path / "run")
    after = heedmap.load("qanet").predict("Who opened the mill?", passage).answer
    edit = ["when was the mill opened", "who opened the mill", "--within", "question"]

    run_heedmap(["try-edit", str(tmp_path / "run"), *edit, "--out", str(tmp_path / "edit.csv")])

    said = capsys.readouterr().out
    assert "changes 1 prediction" in said and f"→ {after} (" in said and "+ Who opened the mill?" in said
    assert pd.read_csv(tmp_path / "edit.csv").loc[0, ["after", "correct_after"]].tolist() == [after, False]
