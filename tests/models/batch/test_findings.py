"""Findings on models whose faults are known on paper."""

import itertools
import math
import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import heedmap
from heedmap import InputError
from heedmap.app.cli import main as run_heedmap
from heedmap.models.batch.findings import more_than_chance
from heedmap.models.batch.folder import Batch
from heedmap.models.batch.found import Findings
from heedmap.models.batch.groups import Marked, failing_groups
from heedmap.models.batch.patterns import Level
from tests.models.batch.reviews import BLAME, FILLER, PRAISE, judge, logit, reviews, verified

ROWS = reviews(120, ["verified"])
HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def batch(tmp_path_factory):
    return heedmap.batch(judge(verified), ROWS, tmp_path_factory.mktemp("verified"))


def first_of(batch):
    first = batch.findings().iloc[0]
    return first["kind"], first["parts"], first["confirmed"]


def test_a_findings_numbers_are_those_that_a_user_gets_by_deleting_the_word(batch):
    having = [row for row in ROWS if "verified" in row["text"]]
    bad = sum(row["label"] == "bad" for row in having)
    chances = [[1 / (1 + math.exp(-logit(row["text"], rule))) for rule in (verified, None)] for row in having]

    found = batch.findings()

    assert list(found)[:6] == ["pattern", "count", "effect", "flips", "mends", "confirmed"]
    first = found.iloc[0]
    assert (first["pattern"], first["count"], first["flips"], first["mends"]) == ("verified", len(having), bad, bad)
    assert first["effect"] == pytest.approx(np.mean([with_it - without for with_it, without in chances]))
    assert first["summary"].startswith(
        f"“verified” is in {len(having)} rows. Without it, {bad} predictions change and {bad} errors are mended. Adding"
    )
    assert [ROWS[position] for position in first["rows"]] == having
    assert found["confirmed"].is_monotonic_decreasing and set(found.query("confirmed")["pattern"]).isdisjoint(FILLER)


def in_order(words):
    both = "late" in words and "again" in words
    return both and (1 if words.index("late") < words.index("again") else -1)


@pytest.mark.parametrize(
    ("shortcut", "planted", "kind", "parts"),
    [
        (lambda words: {"late", "again"} <= set(words), [["late", "again"], ["again", "late"]], "pair", "again late"),
        (lambda words: in_order(words) == 1, [["late", "again"], ["again", "late"]], "ordered pair", "late again"),
        (lambda words: "five gold stars" in " ".join(words), [["five gold stars"]] * 2, "phrase", "five gold stars"),
    ],
)
def test_words_that_act_together_are_one_finding(shortcut, planted, kind, parts, tmp_path):
    alone = [[word] for word in parts.split()[:2]]

    batch = heedmap.batch(judge(shortcut), reviews(200, *planted, *alone), tmp_path)

    assert first_of(batch) == (kind, tuple(parts.split()), True)
    confirmed = batch.findings().query("confirmed")["parts"]
    assert sum(not set(own).isdisjoint(parts.split()) for own in confirmed) == 1


def test_each_order_of_a_pair_is_found_with_its_own_class(tmp_path):
    rows = reviews(240, ["late", "again"], ["again", "late"], ["late"], ["again"])

    summaries = heedmap.batch(judge(in_order), rows, tmp_path).findings().head(2).set_index("pattern")["summary"]

    assert summaries["late … again"].endswith("to “good”.") and summaries["again … late"].endswith("to “bad”.")


def test_a_word_that_the_model_ignores_is_not_confirmed_however_common_in_the_errors(tmp_path):
    rows = reviews(120)
    for row in rows[::3]:
        row |= {"text": f"verified {row['text']}", "label": "good" if row["label"] == "bad" else "bad"}

    found = heedmap.batch(judge(), rows, tmp_path).findings()

    assert set(found.query("confirmed")["pattern"]) <= {*PRAISE, *BLAME}


def test_a_shortcut_that_always_agrees_with_the_label_is_found_by_adding_it(tmp_path):
    rows = [row | {"text": row["text"] + " verified" * (row["label"] == "good")} for row in reviews(80)]

    found = heedmap.batch(judge(verified), rows, tmp_path).findings().set_index("pattern").loc["verified"]

    assert (found["confirmed"], found["flips"], found["added_flips"]) == (True, 0, 40)
    assert found["summary"].endswith("Adding it changes 100% of the others, to “good”.")


def test_with_no_labels_the_most_changes_come_first_and_nothing_is_said_of_errors(tmp_path):
    batch = heedmap.batch(judge(verified), [{"text": row["text"]} for row in ROWS], tmp_path)

    found = batch.findings().query("confirmed")
    assert found["flips"].is_monotonic_decreasing and found["mends"].isna().all()
    assert "error" not in repr(batch) and batch.failing_groups().empty


def test_nothing_found_is_a_result(tmp_path):
    constant = heedmap.wrap(lambda texts: [9 + len(text) / 100 for text in texts], returns="logits")

    batch = heedmap.batch(constant, [{"text": row["text"]} for row in ROWS[:60]], tmp_path)

    assert not batch.findings()["confirmed"].any() and "Nothing was found." in repr(batch)


def test_copies_of_a_few_inputs_are_not_evidence_enough(tmp_path):
    batch = heedmap.batch(judge(verified), [{"text": row["text"]} for row in ROWS[:10]] * 8, tmp_path)

    assert batch.findings().empty and "Nothing was tested. It takes 16 different inputs" in repr(batch)


def test_the_p_value_is_that_of_trying_every_permutation():
    rows = [(True, [False, False, False]), (True, [True, False]), (False, [True]), (True, [False]), (True, [])]
    totals = [sum(chosen) for chosen in itertools.product(*([own, *controls] for own, controls in rows))]

    assert more_than_chance(rows) == pytest.approx(np.mean(np.array(totals) >= 4))


def test_findings_are_kept_until_a_row_changes_and_need_the_very_model(tmp_path):
    heedmap.batch(judge(verified), ROWS[:60], tmp_path, findings=False)
    stored = Batch.open(tmp_path)
    assert "No patterns have been tested" in repr(stored)
    with pytest.raises(InputError, match=r"run on an object.*model=.*--model"):
        stored.findings()
    with pytest.raises(InputError, match="other weights"):
        stored.findings("qanet")

    found = stored.findings(judge(verified))

    pd.testing.assert_frame_equal(Batch.open(tmp_path).findings(), found)
    longer = heedmap.batch(judge(verified), ROWS, tmp_path, findings=False)
    assert Findings.stored_in(longer) is None
    assert longer.findings().loc[0, "count"] > found.loc[0, "count"]
    (tmp_path / "findings.json").write_text('{"findings": 7}')
    assert first_of(longer) == ("word", ("verified",), True)


def test_a_function_that_has_changed_is_not_tested_in_the_name_of_the_old(tmp_path):
    heedmap.batch(judge(verified), ROWS[:60], tmp_path, findings=False)

    with pytest.raises(InputError, match="no longer gives the stored"):
        Batch.open(tmp_path).findings(judge())

    assert not (tmp_path / "findings.json").exists()


def test_findings_of_format_1_open_whole():
    found = Batch.open(HERE / "with_findings")

    assert first_of(found) == ("word", ("verified",), True)
    assert found.failing_groups().loc[0, "group"] == "Rows that have “verified”"


class Sensors(nn.Module):
    """The last feature decides, where it is not zero."""

    def forward(self, readings):
        mean = readings.mean(dim=1)
        return (mean[:, 0] + 20 * mean[:, -1] + 0.01 * mean[:, 1:-1].sum(dim=1))[:, None]


@pytest.mark.parametrize("over", ["positions", "features", "cells"])
def test_a_modules_feature_is_found_from_tensors_that_the_batch_no_longer_has(over, tmp_path):
    readings = torch.randn(80, 6, 5, generator=torch.Generator().manual_seed(0))
    names = {"feature_names": ["heat", "hum", "flow", "load", "clock"], "class_names": ["fine", "faulty"]}
    model = heedmap.wrap(Sensors(), example={"readings": readings[:1]}, returns="logits", **names)
    truths = (readings[:, :, 0].mean(dim=1) > 0).long()
    rows = [{"readings": one, "label": truth} for one, truth in zip(readings, truths.tolist(), strict=True)]
    heedmap.batch(model, rows, tmp_path, over=over, method="occlusion", check=False, findings=False)
    before, after = ((Sensors()(x)[:, 0] > 0).long() for x in (readings, readings * torch.tensor([1, 1, 1, 1, 0])))

    first = Batch.open(tmp_path).findings(model).iloc[0]

    assert (first["pattern"], first["confirmed"], first["added"]) == ("clock", True, 0)
    assert (first["flips"], first["mends"]) == ((before != after).sum(), ((before != truths) & (after == truths)).sum())


class Padded(nn.Module):
    """It reads 12 positions at most, and token 1 decides."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(torch.tensor([0, 9, 2, -2, *[-0.01] * 12])[:, None])
        self.positions = nn.Embedding.from_pretrained(torch.zeros(12, 1))

    def forward(self, ids, mask):
        states = self.embedding(ids) + self.positions(torch.arange(ids.shape[1]))
        return (states[..., 0] * mask).sum(dim=1, keepdim=True)


def test_a_token_is_added_to_ids_that_are_padded_to_the_networks_limit(tmp_path):
    draw, rows = random.Random(0), []
    for number in range(60):
        ids = [2 + number % 2, *draw.sample(range(4, 16), 5), *[1] * (number % 3 == 0)]
        ids = torch.tensor([[*ids, *[0] * (12 - len(ids))]])
        rows.append({"ids": ids, "mask": ids != 0, "label": 1 - number % 2})
    example = {name: rows[0][name] for name in ("ids", "mask")}

    first = heedmap.batch(heedmap.wrap(Padded(), example=example, returns="logits"), rows, tmp_path).findings().iloc[0]

    assert first[["pattern", "count", "mends", "added", "added_flips"]].tolist() == ["1", 20, 10, 40, 20]


class Sites(nn.Module):
    def forward(self, readings):
        return readings.mean(dim=1) @ torch.tensor([[3.0], [0.0], [0.0], [4.0]])


@pytest.mark.parametrize("over", ["positions", "features", "cells"])
def test_a_feature_that_is_mostly_at_its_baseline_is_counted_and_tested_where_it_is_not(over, tmp_path):
    readings = torch.randn(150, 2, 4, generator=torch.Generator().manual_seed(0))
    readings[..., 3] = (torch.arange(150) % 10 < 3)[:, None]
    named = {"feature_names": ["heat", "hum", "flow", "site"], "class_names": ["fine", "faulty"], "returns": "logits"}
    model = heedmap.wrap(Sites(), example={"readings": readings[:1]}, **named)
    rows = [{"readings": one, "label": int(one[:, 0].mean() > 0)} for one in readings]

    batch = heedmap.batch(model, rows, tmp_path, method="gradient", check=False, over=over)

    confirmed, heat = batch.findings().query("confirmed"), 3 * readings[readings[:, 0, 3] == 1, :, 0].mean(dim=1)
    assert confirmed[["pattern", "count", "tested"]].to_numpy().tolist() == [["site", 45, 45], ["heat", 150, 150]]
    assert [text.partition(".")[0] for text in confirmed["summary"]] == [
        "“site” differs from the baseline in 45 rows",
        "“heat” is in 150 rows",
    ]
    falls = (torch.sigmoid(heat + 4) - torch.sigmoid(heat)) * (heat + 4).sign()
    assert confirmed["effect"].iloc[0] == pytest.approx(falls.mean().item(), abs=1e-5)
    named = "Rows whose mean “site” is 1 or more" if over == "positions" else "Rows that rest on “site”"
    assert batch.failing_groups().loc[0, ["group", "count"]].tolist() == [named, 45]


@pytest.mark.parametrize("phrase", ["<br />", "认证"])
def test_a_phrase_is_one_finding_and_is_added_as_it_is_written(phrase, tmp_path):
    batch = heedmap.batch(judge(lambda words: phrase in " ".join(words)), reviews(90, [phrase]), tmp_path)

    first, *others = batch.findings().query("confirmed").itertuples()
    assert (first.pattern, first.kind) == (phrase, "phrase") and first.added_flips > 10
    assert {other.pattern for other in others} <= {*PRAISE, *BLAME}


def test_a_spelling_that_acts_alone_is_not_pooled_with_its_lower_case(tmp_path):
    model = heedmap.wrap(
        lambda texts: [logit(text) + 6 * ("US" in text.split()) for text in texts],
        returns="logits",
        class_names=["bad", "good"],
    )
    rows = reviews(120, ["US"], ["us"])

    first = heedmap.batch(model, rows, tmp_path).findings().iloc[0]

    assert (first["pattern"], first["count"]) == ("US", sum("US" in row["text"] for row in rows))


def test_spellings_that_act_alike_are_one_word(tmp_path):
    rows = reviews(120, ["Verified"], ["VERIFIED"], ["verified"], ["the"])

    first = heedmap.batch(judge(verified), rows, tmp_path).findings().iloc[0]

    assert (first["pattern"], first["count"]) == ("verified", sum("verified" in row["text"].lower() for row in rows))


class Pairs(nn.Module):
    """Token 1 decides, but only in the second text."""

    def __init__(self):
        super().__init__()
        self.first, self.second = (nn.Embedding.from_pretrained(torch.zeros(12, 1) - 0.1) for _ in range(2))
        self.second.weight[1] = 9

    def forward(self, claim, reply):
        return self.first(claim).sum(dim=1) + self.second(reply).sum(dim=1)


def test_a_word_is_tested_in_the_text_where_it_acts(tmp_path):
    draw = random.Random(0)
    rows = [{name: draw.sample(range(1, 12), 4) for name in ("claim", "reply")} for _ in range(60)]
    model = heedmap.wrap(
        Pairs(), example={name: torch.tensor([ids]) for name, ids in rows[0].items()}, returns="logits"
    )

    first = heedmap.batch(model, rows, tmp_path).findings().iloc[0]

    assert first["summary"].startswith(f"“1” in the second text is in {sum(1 in row['reply'] for row in rows)} rows.")
    assert first["added_flips"] == first["added"] > 0


def test_a_regressions_finding_says_how_far_the_value_moves(tmp_path):
    model = heedmap.wrap(
        lambda texts: [2.0 * ("verified" in text) + len(text) / 1e4 for text in texts], returns="values"
    )

    batch = heedmap.batch(model, [row | {"label": 0} for row in ROWS[:60]], tmp_path)

    first = batch.findings().iloc[0]
    assert first["mends"] == first["count"] and "The value falls by 2 on average." in first["summary"]


def test_a_molecule_is_cut_into_rings_groups_and_chains():
    pytest.importorskip("rdkit")
    from heedmap.models.data.graphs.molecules import fragments_of, parse_smiles

    fragments = fragments_of(parse_smiles("CCc1ccc(Cl)cc1C(=O)O"))

    assert fragments == ["CC"] * 2 + ["c1ccccc1"] * 4 + ["Cl"] + ["c1ccccc1"] * 2 + ["O=CO"] * 3


def test_the_command_finds_that_a_benzene_ring_makes_a_molecule_less_soluble(tmp_path, capsys):
    pytest.importorskip("rdkit")
    sides = ["C", "CC", "CCO", "OC", "N", "C(=O)O", "C(=O)N", "CO", "CCN", "C#N", "CCC", "OCC", "C(C)O", "NC"]
    smiles = [
        f"{ring}{side}" for side in sides for ring in ("Clc1c(Cl)c(Cl)c(Cl)cc1", "Clc1c(Cl)c(Cl)ccc1", "n1ccccc1")
    ]
    (tmp_path / "in.smi").write_text("\n".join(smiles))

    run_heedmap(["batch", "gat-solubility", str(tmp_path / "in.smi"), "--out", str(tmp_path / "out")])

    assert "“c1ccccc1” is in 28 rows." in capsys.readouterr().out
    (tmp_path / "out" / "findings.json").unlink()
    ring = Batch.open(tmp_path / "out").findings().set_index("pattern").loc["c1ccccc1"]  # which loads the model
    assert (ring["kind"], ring["confirmed"], ring["effect"] < 0) == ("fragment", True, True)


def test_the_wrong_rows_of_a_shortcut_are_a_group(batch):
    rows = batch.results()
    having = rows[rows["input"].str.contains("verified")]

    group = batch.failing_groups().iloc[0]

    assert (group["group"], group["rows"]) == ("Rows that have “verified”", having["position"].tolist())
    assert (group["wrong"], group["rate_elsewhere"]) == (having["correct"].eq(False).sum(), 0)
    assert group["low"] < group["rate"] < group["high"]


def groups_in(is_wrong, lengths, vectors=None):
    positions = np.arange(len(is_wrong))
    return failing_groups(
        Marked(positions, positions, is_wrong, lengths, vectors), {}, 0, Level("word", "words", True), list
    )


def test_errors_at_random_seldom_make_a_group():
    draw = np.random.default_rng(0)
    rows = ((draw.random(200) < 0.2, draw.integers(5, 40, 200)) for _ in range(100))

    assert sum(bool(groups_in(*some)[0]) for some in rows) <= 5


def test_long_rows_that_fail_are_a_group_whose_interval_allows_for_the_search():
    from scipy.stats import beta

    lengths = np.arange(1, 101)

    (group,), searched = groups_in((lengths >= 75) & (lengths % 2 == 0), lengths)

    assert (group.group, group.wrong, group.count, searched) == ("Rows of 75 words or more", 13, 26, 4)
    assert (group.low, group.high) == pytest.approx((beta.ppf(0.025 / 4, 13, 14), beta.isf(0.025 / 4, 14, 13)))


class Topics(nn.Module):
    """It knows which texts are about the spout, and makes nothing of that."""

    def __init__(self, words):
        super().__init__()
        vectors = [[(word in PRAISE) - (word in BLAME), 5.0 * (word == "spout")] for word in words]
        self.embedding, self.head = nn.Embedding.from_pretrained(torch.tensor(vectors)), nn.Linear(2, 1, bias=False)
        self.head.weight.data = torch.tensor([[3.0, 0.0]])

    def forward(self, text):
        return self.head(self.embedding(text).sum(dim=1))


def test_a_cluster_that_fails_is_named_by_a_word_that_is_in_no_evidence(tmp_path):
    words, rows = [*PRAISE, *BLAME, *FILLER], reviews(120)
    for row in rows:
        row["label"] = "bad" if "spout" in row["text"] else row["label"]
    named = {"vocabulary": words, "class_names": ["bad", "good"], "returns": "logits"}
    model = heedmap.wrap(Topics(words), example={"text": torch.tensor([[1, 2, 3]])}, **named)

    group = heedmap.batch(model, rows, tmp_path).failing_groups().iloc[0]

    assert "100% are predicted “good”" in group["group"] and "100% have “spout”" in group["group"]
    assert group["rate"] == 1 and group["rate_elsewhere"] == 0


def test_errors_that_share_a_word_are_a_group_though_the_model_ignores_it(tmp_path):
    rows = reviews(120)
    for row in rows[:7]:
        row |= {"text": f"{row['text']} honestly", "label": "good" if row["label"] == "bad" else "bad"}

    batch = heedmap.batch(judge(), rows, tmp_path)

    assert batch.failing_groups()[["group", "count", "wrong"]].to_numpy().tolist() == [
        ["Rows that have “honestly”", 7, 7]
    ]
    assert "honestly" not in batch.findings()["pattern"].tolist()


def test_errors_that_fall_at_random_make_no_group_however_many_words_are_searched(tmp_path):
    draw = random.Random(0)
    rows = [
        {
            "text": " ".join(["great", *(f"w{word}" for word in draw.sample(range(150), 10))]),
            "label": "bad" if draw.random() < 0.2 else "good",
        }
        for _ in range(120)
    ]

    batch = heedmap.batch(judge(), rows, tmp_path, check=False)

    assert batch.failing_groups().empty and Findings.stored_in(batch).groups_searched > 120


def test_a_batch_prints_and_exports_its_findings_as_text(tmp_path):
    word = "<b>\x1b[2J"
    model = judge(lambda words: word.casefold() in words)
    rows = [row | {"text": row["text"].replace(" ", "\n")} for row in reviews(60, [word])]
    batch = heedmap.batch(model, rows, tmp_path / "run", units="lines")

    page = heedmap.export(batch, tmp_path / "b.html", title="Mine").read_text(encoding="utf-8")

    wrong = batch.results()["correct"].eq(False).sum()
    assert f"Accuracy {1 - wrong / 60:.1%}: {wrong} of 60 wrong." in repr(batch) and "“<b>\\x1b[2j” is in" in repr(
        batch
    )
    assert (
        "<title>Mine" in page
        and page.index("“&lt;b&gt;") < page.index("Where attribution falls")
        and "<b>\x1b" not in page
    )
    assert "other lines" in page and "leans most on “" not in page
    assert len(pd.read_csv(heedmap.export(batch, tmp_path / "b.csv"))) == 60
    with pytest.raises(InputError, match=r"\.html or \.csv"):
        heedmap.export(batch, tmp_path / "b.json")


def test_an_export_never_replaces_the_inputs(tmp_path):
    pd.DataFrame(ROWS[:4]).to_csv(tmp_path / "in.csv", index=False)
    batch = heedmap.batch(judge(), tmp_path / "in.csv", tmp_path / "run")

    for opened in (batch, Batch.open(batch.folder)):
        with pytest.raises(InputError, match="destroy"):
            heedmap.export(opened, tmp_path / "in.csv")


def test_a_batch_of_release_0_1_finds_its_own_model(tmp_path):
    batch = Batch.open(shutil.copytree(HERE / "former_defaults", tmp_path / "run"))

    tried = batch.try_edit("", "It rained.")

    assert tried["after"].tolist() == batch.results()["prediction"].tolist() and batch.findings().empty
