"""Whether `batch.findings` finds shortcuts that were planted in models, and finds none in their controls.

`python -m benchmarks.findings` trains the models of `benchmarks.planted_models` and explains 300 held-out inputs with
each. Beside the findings is the plain ranking by mean attribution. With `--keep FOLDER`, weights and batches are
reused, so that a rerun repeats only the findings. Empty that folder after changing how the models are made.
"""

import argparse
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory

import pandas as pd
import torch

import heedmap
from benchmarks.harness import Unavailable
from benchmarks.planted_models import KINDS, planted
from heedmap.models.batch.folder import FINDINGS
from heedmap.models.batch.summary import Summary

# For each kind of shortcut, the kinds of finding that describe it.
DESCRIBED_BY = {
    "token": {"word"},
    "in context": {"pair", "ordered pair", "phrase"},
    "ordered pair": {"ordered pair", "phrase"},
    "variable": {"feature"},
}
COLUMNS = (
    "Kind",
    "Shortcut learnt (lowest)",
    "Clean accuracy or AUROC, planted / control",
    "Findings: first and confirmed",
    "Findings: confirmed on the control",
    "Mean attribution: first",
    "Mean attribution: first on the control",
    "Mean attribution: leads otherwise",
)


@dataclass(frozen=True)
class Trial:
    kind: str
    seed: int
    control: bool
    learnt: float
    clean: float
    first_finding: str
    found: bool  # the first finding is the planted pattern, and is confirmed
    flagged: bool  # some confirmed finding is made only of planted parts
    leader: str | None  # by mean attribution, the top word that is in the pattern's way; None if the pattern is first
    batch_seconds: float
    findings_seconds: float

    def line(self) -> str:
        return (
            f"{self.kind}, seed {self.seed}, {'control' if self.control else 'planted'}: learnt {self.learnt:.1%}, "
            f"clean {self.clean:.3f}; first finding {self.first_finding}, found {self.found}, flagged {self.flagged}; "
            f"mean attribution {'has the pattern first' if self.leader is None else f'prefers {self.leader!r}'}; "
            f"batch {self.batch_seconds:.1f} s, findings {self.findings_seconds:.1f} s"
        )


def _folded(parts: Iterable[str]) -> list[str]:
    return sorted(part.casefold() for part in parts)


def is_found(findings: pd.DataFrame, kind: str, parts: Sequence[str]) -> bool:
    """Either order of an ordered pair will do, since each decides a label."""
    if findings.empty:
        return False
    first = findings.iloc[0]
    return (
        bool(first["confirmed"]) and first["kind"] in DESCRIBED_BY[kind] and _folded(first["parts"]) == _folded(parts)
    )


def is_flagged(findings: pd.DataFrame, parts: Sequence[str]) -> bool:
    return any(row.confirmed and set(_folded(row.parts)) <= set(_folded(parts)) for row in findings.itertuples())


def leader_of(ranking: Sequence[str], parts: Sequence[str]) -> str | None:
    """The first that is not planted, among as many top places as the pattern has parts."""
    return next((name for name in ranking[: len(parts)] if name.casefold() not in _folded(parts)), None)


def trial(kind: str, seed: int, control: bool, root: Path) -> Trial:
    folder = root / f"{kind.replace(' ', '-')}-{seed}-{'control' if control else 'planted'}"
    made = planted(kind, seed, control=control, keep=folder / "model")
    began = time.perf_counter()
    batch = heedmap.batch(made.model, made.rows, folder / "batch", heads="none", findings=False)
    explained = time.perf_counter()
    (batch.folder / FINDINGS).unlink(missing_ok=True)  # those of an earlier run
    findings = batch.findings(made.model)
    ended = time.perf_counter()
    shown = (f"{row.pattern!r} ({row.kind}, {'' if row.confirmed else 'un'}confirmed)" for row in findings.itertuples())
    return Trial(
        kind,
        seed,
        control,
        made.learnt,
        made.clean,
        first_finding=next(shown, "none"),
        found=is_found(findings, kind, made.parts),
        flagged=is_flagged(findings, made.parts),
        leader=leader_of(list(Summary.of(batch).features()["overall"].index), made.parts),
        batch_seconds=explained - began,
        findings_seconds=ended - explained,
    )


def _count(hits: Sequence[bool]) -> str:
    return f"{sum(hits)} of {len(hits)}"


def table(trials: Sequence[Trial]) -> str:
    rows = [COLUMNS]
    for kind in dict.fromkeys(one.kind for one in trials):
        flawed = [one for one in trials if one.kind == kind and not one.control]
        controls = [one for one in trials if one.kind == kind and one.control]
        leaders = Counter(one.leader for one in flawed if one.leader is not None)
        rows.append(
            (
                kind,
                f"{mean(one.learnt for one in flawed):.1%} ({min(one.learnt for one in flawed):.1%})",
                " / ".join(f"{mean(one.clean for one in group):.3f}" for group in (flawed, controls)),
                _count([one.found for one in flawed]),
                _count([one.flagged for one in controls]),
                _count([one.leader is None for one in flawed]),
                _count([one.leader is None for one in controls]),
                ", ".join(f"“{name}” ({count})" for name, count in leaders.most_common()),
            )
        )
    header, *lines = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|---" * len(COLUMNS) + "|", *lines])


def seeds(text: str) -> list[int]:
    """From `3`, `0-9` or `0-2,7`."""
    found = []
    for part in text.split(","):
        first, dash, last = part.partition("-")
        span = range(int(first), int(last if dash else first) + 1)
        if not span:
            raise ValueError(part)
        found += span
    return list(dict.fromkeys(found))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.findings", description=__doc__)
    parser.add_argument("--seeds", type=seeds, default="0-9", help="such as 3, 0-9 or 0-2,7")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep weights and batches here, and reuse them")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # as `heedmap train risk` does
    trials = []
    with TemporaryDirectory() as scratch:
        for kind, seed, control in product(options.kinds, options.seeds, (False, True)):
            try:
                trials.append(trial(kind, seed, control, options.keep or Path(scratch)))
            except Unavailable as missing:
                parser.error(str(missing))
            print(trials[-1].line(), flush=True)
    print(f"\n{table(trials)}")


if __name__ == "__main__":
    main()
