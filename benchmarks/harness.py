"""Timing two things in one run and reporting their ratio.

A speed benchmark is a module named `*_speed.py` with `rows(scale: Scale) -> Iterator[Row]`.
"""

import json
import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[1]
PEERS_PYTHON = Path(os.environ.get("HEEDMAP_PEERS", ROOT / ".venv-peers" / "bin" / "python"))
# TransformerLens needs a later transformers than Inseq can use.
LENS_PYTHON = Path(os.environ.get("HEEDMAP_LENS_PEER", ROOT / ".venv-lens" / "bin" / "python"))

# Whatever is timed names its method and its check, so that a change of defaults does not change the work.
INTEGRATED_GRADIENTS: Mapping[str, Any] = {"method": "integrated_gradients", "check": False}
MASKED_QA: Mapping[str, Any] = {"baseline": "mask", "score": "span_logit"}

Result = TypeVar("Result")


class Unavailable(Exception):
    """This benchmark needs something that is missing. The message says what."""


@dataclass(frozen=True)
class Scale:
    quick: bool = False  # fewer inputs, to see that everything runs

    def count(self, full: int, quick: int = 2) -> int:
        return quick if self.quick else full


@dataclass(frozen=True)
class Row:
    """`ours` and `theirs` are paired measurements, one pair per input or repeat."""

    work: str
    beside: str
    ours: Sequence[float]
    theirs: Sequence[float]
    target: float | None  # for theirs / ours, or with `at_most`, for ours / theirs
    at_most: bool = False
    unit: str = "s"
    peak_megabytes: tuple[float, float] | None = None  # ours, theirs
    note: str = ""  # how well the values agree, and anything else that the ratio depends on

    @property
    def ratios(self) -> list[float]:
        pairs = zip(self.ours, self.theirs, strict=True)
        return [ours / theirs if self.at_most else theirs / ours for ours, theirs in pairs]

    def line(self) -> str:
        ratio = statistics.median(self.ratios)
        cells = [
            self.work,
            self.beside,
            f"{number(statistics.median(self.ours))} / {number(statistics.median(self.theirs))} {self.unit}",
            f"**{ratio:.3g}×** ({min(self.ratios):.3g}–{max(self.ratios):.3g})",
            str(len(self.ours)),
            self._against_target(ratio),
            "{:.0f} / {:.0f} MB".format(*self.peak_megabytes) if self.peak_megabytes else "",
            self.note,
        ]
        return f"| {' | '.join(cells)} |"

    def _against_target(self, ratio: float) -> str:
        if self.target is None:
            return ""
        met = ratio <= self.target if self.at_most else ratio >= self.target
        return f"{'≤' if self.at_most else '≥'} {self.target:g}×, {'met' if met else 'missed'}"


HEADER = (
    "| Work | Beside | Ours / theirs, median | Ratio, median (range) | Inputs | Target | Peak memory | Notes |\n"
    "|---|---|---|---|---|---|---|---|"
)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def timed(work: Callable[[], Result], clock: Callable[[], float] = time.process_time) -> tuple[float, Result]:
    """Processor time by default. On one thread it is what an idle machine would take, whatever else is running."""
    started = clock()
    result = work()
    return clock() - started, result


def each_timed(work: Callable[..., Result], inputs: Sequence[dict[str, Any]]) -> list[tuple[float, Result]]:
    """On one thread. The first input only warms up, and both sides of a comparison are timed by this function."""
    import torch

    torch.set_num_threads(1)
    return [timed(partial(work, **arguments)) for arguments in inputs][1:]


def peak_megabytes() -> float:
    """This process's largest resident size so far."""
    status = Path("/proc/self/status")
    if status.exists():  # getrusage would count the parent's size, from before exec
        return next(int(line.split()[1]) for line in status.read_text().splitlines() if line.startswith("VmHWM")) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_own_process(module: str, function: str, *arguments: Any, peers: bool | Path = False) -> tuple[Any, float]:
    """`function(*arguments)` and the peak megabytes of a fresh process: ours, or the peers' environment.

    Arguments and result are JSON data. A module run among the peers must not import heedmap.
    """
    python = peers if isinstance(peers, Path) else PEERS_PYTHON if peers else Path(sys.executable)
    if not python.exists():
        raise Unavailable("the peers are not installed: run `make peers`")
    program = (
        f"import json, sys; from benchmarks.harness import peak_megabytes; from {module} import {function} as run;"
        "result = run(*json.load(sys.stdin)); print(); print(json.dumps([result, peak_megabytes()]))"
    )
    done = subprocess.run(
        [python, "-c", program], input=json.dumps(arguments), text=True, capture_output=True, cwd=ROOT
    )
    if done.returncode:
        raise RuntimeError(f"{module}.{function} failed:\n{done.stderr[-3000:]}")
    result, peak = json.loads(done.stdout.splitlines()[-1])
    return result, peak


def real_data(*inside: str) -> Path:
    place = Path(os.environ.get("HEEDMAP_DATA", ""), *inside)
    if "HEEDMAP_DATA" not in os.environ or not place.exists():
        raise Unavailable(f"set HEEDMAP_DATA to a folder that holds {Path(*inside)}")
    return place


def show(rows: Iterable[Row]) -> None:
    for row in rows:
        print(row.line(), flush=True)
