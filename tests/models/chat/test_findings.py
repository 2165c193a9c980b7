"""Whether the sources say it, in tables and over a data set. The entailment model's verdicts are scripted."""

import csv
import io
import json
from dataclasses import replace

import pandas as pd
import pyarrow.parquet as pq
import pytest

import heedmap
from heedmap.app.views import dataset as view
from heedmap.models.batch.folder import Batch
from heedmap.models.batch.scoring import COUNTS, sentence_counts
from heedmap.models.batch.summary import Summary
from heedmap.models.tasks.chat import reliance
from heedmap.models.tasks.chat.support import Support
from tests.cases.chat import AGENT_TEMPLATE, DOCUMENTS, QUESTION, saved_chat
from tests.support import run_heedmap

VERDICTS = {"Ada did.": Support(0.9, True), "It is new.": Support(0.1, False, True), "Bo is ill.": Support(0.2, False)}
CALL = {"function": {"name": "find", "arguments": {"id": "A7", "town": "Oslo"}}}
LOG = [
    {"id": "good", "input": QUESTION, "retrieval_context": DOCUMENTS, "actual_output": "Ada did."},
    {"id": "bad", "input": QUESTION, "retrieval_context": DOCUMENTS, "actual_output": "Ada did. It is new. Bo is ill."},
    {"id": "foreign", "input": QUESTION, "retrieval_context": DOCUMENTS, "actual_output": "Ada war es."},
    {"id": "agent", "messages": [{"role": "user", "content": "Find A7."}, {"role": "assistant", "tool_calls": [CALL]}]},
]


@pytest.fixture(autouse=True)
def _scripted(monkeypatch):
    def supports(claims, documents, *, model, **others):
        return [(VERDICTS if model else {}).get(claim.text, Support(not_checked="it cannot")) for claim in claims]

    monkeypatch.setattr(reliance, "supports", supports)
    monkeypatch.setenv("HEEDMAP_SUPPORT_MODEL", "scripted")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return saved_chat(tmp_path_factory.mktemp("agent"), template=AGENT_TEMPLATE)


@pytest.fixture(scope="module")
def model(folder):
    return heedmap.load(folder)


def test_a_results_tables_give_each_targets_status(model, tmp_path):
    result = model.explain(QUESTION, DOCUMENTS, output="Ada did. It is new. Bo is ill. Ja.", check=False)
    exported = pd.read_csv(heedmap.export(result, tmp_path / "why.csv")).rename(columns={"target_index": "target"})
    for frame in (result.to_frame(), exported):
        first = frame.drop_duplicates("target")
        assert list(first["status"]) == ["supported", "contradicted", "unsupported", "not checked"]
        assert list(first["support"].fillna(-1)) == [0.9, 0.1, 0.2, -1]
        assert list(first["reliance"]) == pytest.approx([one["reliance"] for one in result.context["sentences"]])

    rests = zip(result.context["sentences"], [True, True, False, True], strict=True)
    context = {**result.context, "sentences": [one | {"rests_on_documents": does} for one, does in rests]}
    assert sentence_counts(replace(result, context=context))["relying_unsupported_sentences"] == 1


def test_shares_count_only_what_was_checked_in_batches_and_evaluate(folder, tmp_path, capsys):
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, LOG)))
    run_heedmap(["batch", str(folder), str(log), "--out", str(tmp_path / "run"), "--no-check"])
    printed = capsys.readouterr().out
    for line in ("Supported: 2 of 4 checked", "Not checked: 1 of 5 sentences", "no source: 1 of 2 tool arguments"):
        assert line in printed

    summary = Summary.of(Batch.open(tmp_path / "run"))
    kept = {name: list(summary.filtered(name).rows["id"]) for name in summary.filters}
    assert (kept["Supported"], kept["Contradicted"], kept["Not checked"]) == (["good", "bad"], ["bad"], ["foreign"])
    assert kept["Argument in no source"] == ["agent"]
    rows = list(csv.DictReader(io.StringIO(view.listing_csv(summary).decode("utf-8-sig"))))
    assert [row["Unsupported"] for row in rows] == ["0", "1", "", ""]
    assert ["Supported", "2", "4 checked sentences", "50.0%"] in view.support(summary)[2].rows
    assert 'no source</div><div class="hm-answer">50.0%' in view.summary_report(summary)

    run_heedmap(["evaluate", str(folder), "--data", str(log)])
    scores = json.loads(capsys.readouterr().out)
    expected = {"supported": 50, "unsupported": 25, "contradicted": 25, "not_checked": 20, "arguments_in_no_source": 50}
    assert {name: scores[name] for name in expected} == expected
    assert scores["relying_unsupported"] == 25 * summary.rows["relying_unsupported_sentences"].sum()

    run_heedmap(["evaluate", str(folder), "--data", str(log), "--support", "none", "--limit", "2"])
    assert json.loads(capsys.readouterr().out)["supported"] == "not checked"


def test_a_batch_keeps_to_one_support_model_and_needs_none_to_be_summarised(model, tmp_path, monkeypatch):
    batch = heedmap.batch(model, LOG[:1], tmp_path, check=False, support="none")
    with pytest.raises(heedmap.InputError, match='give support="none"'):
        heedmap.batch(model, LOG[:2], tmp_path, check=False)
    monkeypatch.setenv("HEEDMAP_SUPPORT_MODEL", "none")
    assert heedmap.batch(model, LOG[:1], tmp_path, check=False).reused == 1

    unchecked = 'does not say it</div><div class="hm-answer">not checked'
    assert unchecked in view.summary_report(Summary.of(batch))
    (part,) = batch.files()
    later = [name for name in COUNTS if name not in ("sentences", "resting_sentences")]
    pq.write_table(pq.read_table(part).drop_columns(later), part)  # as release 0.1 wrote it
    report = view.summary_report(Summary.of(batch))
    assert unchecked in report and "rest on the documents" in report and view.SUPPORT_TITLE not in report
