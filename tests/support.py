"""What many tests need, reached as a user reaches it: the command, the bundled files, and files of their own."""

import base64
import json
from importlib.metadata import entry_points
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from types import SimpleNamespace

import numpy as np

import heedmap

MANIFEST, WEIGHTS = "heedmap.json", "weights.safetensors"  # the files of a checkpoint
ASSETS = Path(str(files("heedmap.assets")))
BUNDLED = {file.parent.name: json.loads(file.read_bytes())["task"] for file in sorted(ASSETS.glob(f"*/{MANIFEST}"))}

_FOLDER = TemporaryDirectory(prefix="test-files-")  # removed at exit; parameters need files before any fixture exists


def run_heedmap(arguments):
    """The `heedmap` command, in this process."""
    (script,) = entry_points(group="console_scripts", name="heedmap")
    script.load()(arguments)


def new_path(name):
    """A path that ends in `name`, in an empty folder."""
    return Path(mkdtemp(dir=_FOLDER.name), name)


def file_of(name, content):
    """A new file that holds this text or these bytes."""
    path = new_path(name)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def report_of(result, **settings):
    """A result's HTML report, parsed, with the spacing of the user's text kept."""
    from bs4 import BeautifulSoup  # here, so that the GPU tests need only torch's own libraries

    page = heedmap.export(result, new_path("why.html"), **settings).read_text(encoding="utf-8")
    return BeautifulSoup(page, "html.parser", preserve_whitespace_tags={"div"})


def headline_in(report):
    """The prediction, as in: label "Answer", text "1932", detail "93% likely"."""
    label, text, detail = (part.text for part in report.select_one(".hm-headline").children)
    return SimpleNamespace(label=label, text=text, detail=detail)


def verdict_in(report):
    """The call-out that gives the verdict: its tone, its bold lead and its whole text. None if there is none."""
    for note in report.select(".hm-note:is(.hm-pass, .hm-fail, .hm-inconclusive)", limit=1):
        return SimpleNamespace(tone=note["class"][1].removeprefix("hm-"), lead=note.strong.text, text=note.text)
    return None


def charts_in(report):
    """Each chart's name and its Plotly figure, in their order."""
    from plotly.graph_objects import Figure

    return [
        (chart["aria-label"], Figure(json.loads(chart["data-figure"], object_hook=_unpacked)))
        for chart in report.select(".hm-chart")
    ]


def _unpacked(entry):
    """Plotly's JSON packs arrays as base64."""
    if "bdata" not in entry:
        return entry
    shape = [int(side) for side in entry.get("shape", "-1").split(",")]
    return np.frombuffer(base64.b64decode(entry["bdata"]), entry["dtype"]).reshape(shape)


def rough_percent(probability):
    """As a headline gives it: whole, but with a decimal near either end, and never as none or all."""
    if not 0.001 <= probability <= 0.999:
        return "<0.1%" if probability < 0.5 else ">99.9%"
    return f"{probability:.0%}" if 0.095 <= probability < 0.99 else f"{probability:.1%}"
