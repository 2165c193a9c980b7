"""`heedmap.batch` and `heedmap batch`, as a user calls them."""

import csv
import io
import json

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import heedmap
from heedmap import InputError
from heedmap.app.views.dataset import listing_csv, summary_report
from heedmap.attribution import progress
from heedmap.models.batch.run import STAGE
from heedmap.models.batch.summary import Summary
from heedmap.models.data.files.source import Upload
from tests.cases import graph, qa, risk
from tests.support import file_of, run_heedmap

HOSTILE = ["</script><b>x</b>", 'x" title="y', "$a$", "<s>", "=1+1"]


def test_the_command_writes_results_and_a_report_and_names_the_first_failure(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("tqdm.std.time", lambda: 0.0)  # as on the fastest machine, where no redraw is ever due
    (tmp_path / "nodes.csv").write_text("node,half\n0,a\n1,a\nnowhere,b\n2,b\n")
    command = [
        "batch",
        "gat-motifs",
        str(tmp_path / "nodes.csv"),
        "--out",
        str(tmp_path / "out"),
        "--set",
        "over=nodes",
    ]

    run_heedmap([*command, "--report", str(tmp_path / "summary.html")])

    said = capsys.readouterr()
    assert "Explained 3 of 4" in said.out and "no node nowhere" in said.out and "arguments: half" in said.out
    assert "4/4" in said.err
    assert pd.read_parquet(tmp_path / "out" / "results")["error"].notna().tolist() == [False, False, True, False]
    assert "Nothing was tested" in (tmp_path / "summary.html").read_text(encoding="utf-8")
    with pytest.raises(SystemExit) as stop:
        run_heedmap([*command, "--method", "gradient"])
    assert stop.value.code == 2 and capsys.readouterr().err.count("\n") == 1


def test_an_interrupted_command_says_how_to_go_on(tmp_path, capsys):
    def interrupt(stage, done, _):
        if stage == STAGE and done:
            raise KeyboardInterrupt

    (tmp_path / "nodes.csv").write_text("node\n0\n1\n")

    with pytest.raises(SystemExit) as stop, progress.listening(interrupt):
        run_heedmap(["batch", "gat-motifs", str(tmp_path / "nodes.csv"), "--out", str(tmp_path / "out")])

    assert stop.value.code == 130 and "the same command goes on" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "magic"}, "Unknown method"),
        ({"steps": 0}, "steps must be"),
        ({"baselin": "pad"}, "takes no 'baselin'"),
        ({"limit": 0}, "limit must be"),
        ({"labels": "outcomes.csv"}, "for a cohort"),
        ({"workers": 2}, "name or folder"),
        ({"workers": 2, "scheduler": "somewhere"}, "only one"),
    ],
)
def test_a_bad_setting_is_refused_before_anything_is_written(options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        heedmap.batch(qa.qanet(), [qa.INPUTS], tmp_path / "out", **options)

    assert not (tmp_path / "out").exists()


def test_a_limit_and_missing_outcomes_are_noted_and_a_limited_run_can_go_on(tmp_path):
    cohort = pd.concat([risk.synthetic_events(seed).assign(patient=f"p{seed}") for seed in range(4)])
    labels = file_of("outcomes.csv", b"patient,label\np0,1\np1,0\np3,1")

    first, rest = (heedmap.batch(risk.tiny_model(), cohort, tmp_path, labels=labels, limit=limit) for limit in (2, 4))

    assert first.manifest["notes"] == ["These are the first 2 inputs; the rest were not run."]
    assert rest.manifest["notes"] == ["The table of outcomes lacks 1 of the patients."]
    assert set(Summary.of(rest).metrics()) == {"Accuracy", "AUROC", "AUPRC"}


def test_hostile_text_is_neither_markup_in_the_report_nor_a_formula_in_the_table(tmp_path):
    records = [
        {"id": text, "question": text, "passage": f"{text} old", "label": text, HOSTILE[0]: text} for text in HOSTILE
    ]
    content = "\n".join(map(json.dumps, records * 2)).encode()

    found = Summary.of(heedmap.batch(qa.qanet(), Upload("<b>x.jsonl", content), tmp_path, method="gradient"))

    report = summary_report(found)
    assert "<b>x" not in report and '" title="y' not in report and "&lt;/script&gt;&lt;b&gt;x" in report
    rows = list(csv.DictReader(io.StringIO(listing_csv(found).decode("utf-8-sig"))))
    assert [row["Id"] for row in rows[:5]] == [*HOSTILE[:4], "'=1+1"]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 12) | st.floats() | st.sampled_from(["", "old bridge", "\ud800", "\0"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["text", "code"]), inner, max_size=2),
    max_leaves=3,
)
NAMES = ["id", "label", "question", "passage", "answer", "events", "at", "node", "without", "steps", "check", "other"]


@pytest.mark.parametrize(
    "case", [qa.CASES["qanet"], risk.CASES["last"], graph.CASES["edges"]], ids=["qa", "risk", "graph"]
)
def test_any_json_values_give_a_row_each(case, tmp_path_factory):
    model, inputs = case()

    @settings(max_examples=3, derandomize=True, deadline=None)
    @given(st.lists(st.tuples(st.sampled_from(NAMES), VALUES), min_size=20, max_size=20))
    def run(changes):
        records = [inputs | {name: value} for name, value in changes if (name, value) != ("check", True)]
        numbering = "from_0" if model.task == "graph" else None
        folder = tmp_path_factory.mktemp("any")
        options = {"method": "gradient", "check": False, "heads": "none", "label_numbers": numbering}
        try:
            batch = heedmap.batch(model, records, folder, **options)
        except heedmap.Question as question:  # only a table can leave a doubt, and that stops the run
            doubted = question.argument
        else:
            doubted = None
            assert len(Summary.of(batch)) == len(records)
        assert doubted is None or (doubted == "columns" and any(name == "events" for name, _ in changes))

    run()


def test_the_command_tells_the_inputs_warnings(tmp_path, capsys):
    record = {"question": "When?", "passage": "The mill opened in 1851.", "steps": 2, "tolerance": 1e-9}
    (tmp_path / "in.jsonl").write_text(f"{json.dumps(record)}\n" * 2)
    [warning, *_] = heedmap.load("qanet").explain(**record, method="integrated_gradients").warnings

    run_heedmap(["batch", "qanet", f"{tmp_path}/in.jsonl", f"--out={tmp_path}/out", "--method=integrated_gradients"])

    assert f"2 inputs: {warning}" in capsys.readouterr().err


@pytest.mark.parametrize("units", ["sentences", "tokens"])
def test_runs_by_different_units_have_their_predictions_compared_and_no_rankings(units, tmp_path, capsys):
    model, inputs = qa.qanet(), [qa.INPUTS, {"question": "When?", "passage": "It opened. Trains cross. Daily"}]
    default, same, other = (
        heedmap.batch(model, inputs, tmp_path / str(at), method="gradient", **settings)
        for at, settings in enumerate([{}, {"units": "words"}, {"units": units}])
    )

    comparison = heedmap.compare(default, other)

    assert len(comparison.rows) == 2 and comparison.rows["rank_correlation"].isna().all() and comparison.units.empty
    run_heedmap(["compare", str(default.folder), str(other.folder), f"--out={tmp_path}/changes.html"])
    assert f"values to words and run B to {units}" in (tmp_path / "changes.html").read_text(encoding="utf-8")
    assert "correlation" not in capsys.readouterr().out
    assert list(heedmap.compare(default, same).rows["rank_correlation"]) == pytest.approx([1, 1])


WARD = "patient,hours,code,value\nA,0,Age,70\nA,1,HR,80\nA,2,Bilirubin,17\nB,0,Age,50\nB,1,HR,130"


def test_the_command_asks_for_a_patients_units_and_takes_the_answer(tmp_path, capsys):
    (ward := tmp_path / "ward.csv").write_text(WARD)
    command = ["batch", "icu-risk", str(ward), f"--out={tmp_path}/out", "--method=gradient"]
    with pytest.raises(SystemExit):
        run_heedmap(command)
    assert "--value-units" in capsys.readouterr().err

    run_heedmap([*command, "--value-units", "SI"])

    in_us_units = file_of("a.csv", WARD.replace(",17", f",{17 / 17.1}").encode())
    expected = heedmap.load("icu-risk").predict(events=in_us_units, patient="A", value_units="US").risk
    assert pd.read_parquet(tmp_path / "out" / "results")["risk"][0] == pytest.approx(expected, abs=1e-3)


def test_the_command_takes_the_flag_that_a_question_names(tmp_path, capsys):
    (tmp_path / "g").mkdir()
    (tmp_path / "g" / "nodes.csv").write_text("id,size\nA,1\nB,3\nC,7")
    (tmp_path / "g" / "edges.csv").write_text("source,target\nA,B\nB,C")
    (tmp_path / "in.csv").write_text("graph,node\ng,B")
    (tmp_path / "net.py").write_text(
        "import heedmap\nfrom torch_geometric.nn.models import GCN\n"
        "def build(): return heedmap.wrap(GCN(1, 4, 1, 1), returns='values')"
    )
    model = f"--model=net={tmp_path}/net.py:build"
    command = ["batch", model, f"{tmp_path}/in.csv", f"--out={tmp_path}/out", "--method=gradient"]
    with pytest.raises(SystemExit):
        run_heedmap(command)
    assert "--directed" in capsys.readouterr().err

    run_heedmap([*command, "--directed"])

    assert "Explained 1 of 1" in capsys.readouterr().out


def test_a_column_can_be_unused_where_the_inputs_could_name_files(tmp_path):
    batch = heedmap.batch("gat-motifs", [{"node": 0, "seed": "oak"}], tmp_path, columns={"unused": ["seed"]}, workers=1)
    assert batch.first_failure() == {}


def test_evaluate_reads_and_marks_questions_as_a_batch_does(tmp_path, capsys):
    rows = [("Q", "Context", "Answer")] + [("When?", "It opened in 1851.", year) for year in ("1851.0", "1900", "")]
    (file := tmp_path / "in.csv").write_text("\n".join(map(",".join, rows)))
    batch = heedmap.batch("qanet", file, tmp_path / "run", method="gradient", check=False, columns={"question": "Q"})

    run_heedmap(["evaluate", "qanet", f"--data={file}", "--column=question=Q"])

    scores = json.loads(capsys.readouterr().out)
    assert list(batch.results()["correct"]) == [True, False, None]
    assert scores == {"questions": 2, "unlabelled": 1, "exact_match": 50, "f1": 50, "f1_standard_error": 35.36}
