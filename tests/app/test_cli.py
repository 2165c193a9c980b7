import json
import subprocess
import sys

import pandas as pd
import pytest

import heedmap
from tests.support import ASSETS, run_heedmap

PASSAGE = "The harbour bridge opened in 1932, after nine years of work by a firm from the north."
LOAD_COMMAND = "import sys, importlib.metadata as m; main = m.entry_points(group='console_scripts')['heedmap'].load()"
INPUTS = {
    "qanet": {"question": "When did the bridge open?", "passage": PASSAGE},
    "pronouncer": {"source": "knight"},
    "bit-patterns": {"source": "0101", "output": "1010"},
    "gat-motifs": {"node": "3", "over": "features"},
    "icu-risk": {"events": str(ASSETS / "examples" / "risk-synthetic-kidneys.csv"), "at": "40"},
}


@pytest.mark.parametrize("arguments", [[], ["explain"], ["batch"], ["train"], ["train", "risk"], ["train", "qa"]])
def test_help_imports_no_torch(arguments):
    program = f"{LOAD_COMMAND}; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", program, *arguments, "--help"], capture_output=True, text=True)
    assert done.returncode == 0 and "Usage: heedmap" in done.stdout, done.stderr


def test_the_bundled_text_models_load_without_the_slowest_imports():
    program = (
        "import sys, heedmap; heedmap.load('qanet'); heedmap.load('pronouncer');"
        "assert not {'torch._dynamo', 'transformers'} & set(sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_graph_is_explained_without_the_slowest_imports_and_they_still_work():
    program = """
import sys, heedmap
heedmap.load("gat-motifs").explain(node=3)
assert not {"torch._dynamo", "torch_geometric.datasets", "transformers", "networkx"} & set(sys.modules)
import torch, torch_geometric
assert torch_geometric.is_torch_instance(torch.nn.ReLU(), torch.nn.ReLU)
assert torch_geometric.datasets.KarateClub()[0].num_nodes == 34
assert torch_geometric.datasets is sys.modules["torch_geometric.datasets"]
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("model", INPUTS)
def test_explain_writes_what_the_library_gives(model, tmp_path, capsys):
    flags = [f"--{name}={value}" for name, value in INPUTS[model].items()]
    outs = [f"--out={tmp_path}/why.{suffix}" for suffix in ("json", "csv", "html")]
    run_heedmap(["explain", model, *flags, *outs, "--check", "--brief", "--method=gradient_x_input"])
    expected = heedmap.load(model).explain(**INPUTS[model], method="gradient_x_input", check=False)
    saved = heedmap.read(tmp_path / "why.json")
    assert saved.prediction == expected.prediction and saved.values == pytest.approx(expected.values)
    assert pd.read_csv(tmp_path / "why.csv").score.to_numpy() == pytest.approx(expected.values.T.ravel())
    assert "deletion" in saved.targets[0].checks and "Needed (necessary set)" in capsys.readouterr().out
    assert expected.versions["weights_sha256"] in (tmp_path / "why.html").read_text(encoding="utf-8")


def test_batch_writes_a_table_that_pandas_reads(tmp_path):
    lines = [{"id": "a", **INPUTS["qanet"], "label": "1932"}, {"id": "b", "question": "Who?", "passage": ""}]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, lines)))
    run_heedmap(
        ["batch", "qanet", f"{tmp_path}/in.jsonl", f"--out={tmp_path}/out", f"--report={tmp_path}/summary.html"]
    )
    rows = pd.read_parquet(tmp_path / "out" / "results")
    assert (rows.id.tolist(), rows.error.isna().tolist(), rows.prediction[0]) == (["a", "b"], [True, False], "1932")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["explain", "qanet", "--question=Who?", "--passage= "], "passage is empty"),
        (["explain", "qanet", "--question=Who?"], "takes question, passage"),
        (["explain", "qanet", "--passage-file=nowhere.txt"], "nowhere.txt"),
        (["explain", "qanet", "--out=why.docx"], ".html"),
        (["explain", "qanet", "--method=magic"], "magic"),
        (["explain", "qanet", "--quick-check", "--no-check"], "not both"),
        (["explain", "qanet", "--device=tpu"], "tpu"),
        (["explain", "gat-motifs", "--node=nobody"], "nobody"),
        (["explain", "icu-risk", "--events=nowhere.csv"], "nowhere.csv"),
        (["explain", "no such model"], "qanet"),
        (["batch", "qanet", "nowhere.jsonl", "--out=out"], "nowhere.jsonl"),
        (["train", "seq2seq", "--out=out"], "--data"),
        (["train", "risk", "--out=out", "--set=colour=red"], "colour"),
        (["train", "risk", "--out=out", "--keep-input=2"], "keep_input must be a number from 0.05 to 1"),
        (["train", "link", "--out=out", "--patience=long"], "'--patience': 'long' is not a valid integer"),
        (["app", "--model=nameless"], "NAME=VALUE"),
    ],
)
def test_bad_input_exits_2_with_one_line(arguments, cause, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit) as stopped:
        run_heedmap(arguments)
    (line,) = capsys.readouterr().err.splitlines()
    assert stopped.value.code == 2 and cause in line


@pytest.mark.parametrize(
    ("flags", "check"), [([], "quick"), (["--quick-check"], "quick"), (["--no-check"], False), (["--check"], True)]
)
def test_explain_prints_what_print_does(flags, check, tmp_path, capsys):
    passage = "The \x1b[2Jmill opened in 1851."
    run_heedmap(["explain", "qanet", "--question=When?", f"--passage={passage}", *flags, f"--out={tmp_path}/why.json"])

    printed, expected = capsys.readouterr().out, heedmap.load("qanet").explain("When?", passage, check=check)
    assert printed.startswith(f"{expected}\n") and "\x1b" not in printed
    assert heedmap.read(tmp_path / "why.json").targets[0].checks.keys() == expected.targets[0].checks.keys()


def test_the_registry_and_the_flags_import_nothing_heavy():
    code = LOAD_COMMAND + "; print({'torch', 'pandas', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
