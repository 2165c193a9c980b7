"""Which method should I use? Every method on held-out inputs, judged by a search that no method saw.

`python -m benchmarks.faithfulness FOLDER [MODEL ...]` keeps each input's figures in FOLDER, carries on from what is
there, and prints Markdown tables. A method succeeds on an input when removing its top three units has 80% of the effect
of the best three. Those are found by trying every triple where there are few. Otherwise every unit is tried as the
first, the second and the third, and, where passes are cheap, in place of each member until nothing improves.
"""

import argparse
import json
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import heedmap
from benchmarks.faithfulness_models import SETUPS, Setup
from heedmap.attribution.catalogue import CATALOGUE, title_of
from heedmap.attribution.methods import attribute, methods_for
from heedmap.attribution.problem import Problem
from heedmap.attribution.removal.challenge import challenge

RANDOM = "Random values"
TOP, ENOUGH = 3, 0.8
FEWEST_UNITS = 5  # of fewer, a reader takes in only the top one or two
TUNING_FROM = 300  # settings are chosen on inputs from here on, and those before are published

Trial = dict[str, Any]  # one input's figures


class SharedRemovals:
    """Runs each removal once, and charges its time to every method that asks for it."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.known: dict[bytes, tuple[Tensor, float]] = {}  # scores, seconds
        self.seconds_saved = 0.0

    def __call__(self, keep: Tensor) -> Tensor:
        keys = [row.tobytes() for row in keep.cpu().numpy()]
        self.seconds_saved += sum(self.known[key][1] for key in keys if key in self.known)
        if new := [row for row, key in enumerate(keys) if key not in self.known]:
            started = time.process_time()
            scores = self.problem.scores_keeping(keep[new], stage=None)
            each = (time.process_time() - started) / len(new)
            self.known |= {keys[row]: (score, each) for row, score in zip(new, scores, strict=True)}
        return torch.stack([self.known[key][0] for key in keys])

    def clock(self) -> float:
        return time.process_time() + self.seconds_saved


class Judge:
    """Measures the evidence for each target, or where the score has two sides, for the way that it moved."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        in_reach = [True] * len(problem.units) if problem.reaches is None else problem.reaches.all(dim=1).tolist()
        self.units = [unit for unit, reaches in enumerate(in_reach) if reaches and unit not in problem.protected]
        self.signs = np.ones(len(problem.targets))
        if problem.two_sided:
            self.signs = np.where(self.effects([self.units])[0] < 0, -1.0, 1.0)

    def effects(self, sets: Sequence[Sequence[int]]) -> np.ndarray:
        """[set, target]"""
        keep = torch.ones(len(sets), len(self.problem.units), dtype=torch.bool)
        for row, units in zip(keep, sets, strict=True):
            row[list(units)] = False
        return self.signs * (self.problem.scores - self.problem.scores_keeping(keep, stage=None)).cpu().numpy()

    def best_of_all(self) -> list[float]:
        return list(map(float, self.effects(list(combinations(self.units, TOP))).max(axis=0)))

    def best_by_search(self, target: int, *, swaps: bool) -> float:
        def completed(base: Sequence[int]) -> tuple[float, list[int]]:
            sets = [[*base, unit] for unit in self.units if unit not in base]
            return max(zip(self.effects(sets)[:, target].tolist(), sets, strict=True))

        steps = [completed([])]
        while len(steps) < TOP:
            steps.append(completed(steps[-1][1]))
        while swaps and (swapped := max(map(completed, combinations(steps[-1][1], TOP - 1))))[0] > steps[-1][0]:
            steps.append(swapped)
        return steps[-1][0]

    def top_effects(self, values: np.ndarray, *, signed: bool) -> list[float]:
        order = np.argsort(-values[self.units] * (self.signs if signed else 1), axis=0, kind="stable")
        return self.effects(np.array(self.units)[order[:TOP].T].tolist()).diagonal().tolist()


def extend(trial: Trial, shared: SharedRemovals, setup: Setup, methods: Sequence[str], seed: int) -> None:
    """Add the methods that `trial` lacks."""
    judge = Judge(replace(shared.problem, score_without=shared))
    count = len(judge.units)
    trial |= {"units": count, "exhaustive": math.comb(count, TOP) <= setup.most_triples}
    if count < FEWEST_UNITS:
        trial["left_out"] = list(methods)
        return
    trial["left_out"] += [method for method in methods if method not in (*methods_for(shared.problem), RANDOM)]
    for method in _lacking(trial, methods):
        problem = replace(judge.problem)  # a copy has no record of earlier removals
        started = shared.clock()
        if method == RANDOM:
            values, signed = np.random.default_rng(seed).normal(size=(len(problem.units), len(judge.signs))), True
        else:
            attribution = attribute(problem, method)
            values, signed = attribution.values.cpu().double().numpy(), attribution.signed
        figures = {"seconds": shared.clock() - started, "effects": judge.top_effects(values, signed=signed)}
        if method == "auto":
            figures["passes"] = attribution.settings["passes"]
        if method == "auto" or setup.challenge_all:
            figures["verdicts"] = [check["verdict"] for check in challenge(problem, values, signed=signed).checks]
        trial["methods"][method] = figures
    if "best" not in trial:
        searched = (judge.best_by_search(target, swaps=setup.swaps) for target in range(len(judge.signs)))
        trial["best"] = judge.best_of_all() if trial["exhaustive"] else list(searched)


def _lacking(trial: Trial, methods: Sequence[str]) -> list[str]:
    return [method for method in methods if method not in (*trial["methods"], *trial["left_out"])]


def best_effects(trial: Trial) -> np.ndarray:
    """[target]. A method may have beaten the judge's search."""
    return np.max([trial["best"], *(figures["effects"] for figures in trial["methods"].values())], axis=0)  # type: ignore[no-any-return]


def succeeds(trial: Trial, method: str) -> bool:
    """An output of several tokens counts as one input, with its tokens' effects added."""
    best = best_effects(trial).sum()
    return bool(sum(trial["methods"][method]["effects"]) >= min(ENOUGH * best, best))


def _successes(trials: list[Trial], method: str) -> str:
    return f"{sum(succeeds(trial, method) for trial in trials)}/{len(trials)}"


def _seconds(trials: list[Trial], method: str) -> str:
    return f"{statistics.median(trial['methods'][method]['seconds'] for trial in trials):.2g}"


def _removals(trials: list[Trial], method: str) -> str:
    return f"{statistics.median(trial['methods'][method]['passes'] for trial in trials):.0f}"


def _passes(trials: list[Trial], *, auto: bool, near_best: bool) -> str:
    """How often the challenge passed the targets that the judge put on one side of the line."""
    verdicts = [
        verdict
        for trial in trials
        for method, figures in trial["methods"].items()
        if "verdicts" in figures and (method == "auto") == auto
        for verdict, effect, best in zip(figures["verdicts"], figures["effects"], best_effects(trial), strict=True)
        if (effect >= ENOUGH * best) == near_best
    ]
    return f"{verdicts.count('pass')}/{len(verdicts)}" if verdicts else "–"


def tables(results: dict[str, list[Trial]]) -> Iterator[str]:
    def header(title: str) -> str:
        return f"\n| {title} | {' | '.join(results)} |\n" + "|---" * (len(results) + 1) + "|"

    def row(title: str, cell: Callable[[list[Trial]], str]) -> str:
        return f"| {title} | {' | '.join(map(cell, results.values()))} |"

    def method_row(method: str, cell: Callable[[list[Trial], str], str]) -> str:
        ran = ([trial for trial in trials if method in trial["methods"]] for trials in results.values())
        return f"| {title_of(method)} | {' | '.join(cell(trials, method) if trials else '–' for trials in ran)} |"

    tried = {method for trials in results.values() for trial in trials for method in trial["methods"]}
    methods = [method for method in CATALOGUE if method in tried]
    yield header("Successes")
    yield from (method_row(method, _successes) for method in (*methods, RANDOM))
    yield row("Units, median", lambda trials: f"{statistics.median(trial['units'] for trial in trials):.0f}")
    yield row("Every triple tried", lambda trials: str(sum(trial["exhaustive"] for trial in trials)))
    yield header("Seconds, median")
    yield from (method_row(method, _seconds) for method in methods)
    yield method_row("auto", _removals).replace("Auto", "Auto's removals", 1)
    yield header("Passed by the challenge")
    for name, auto in (("Auto", True), ("Other methods", False)):
        yield row(f"{name}, at 80% or more", partial(_passes, auto=auto, near_best=True))
        yield row(f"{name}, under 80%", partial(_passes, auto=auto, near_best=False))


def run(name: str, arguments: argparse.Namespace) -> list[Trial]:
    setup, first = SETUPS[name], TUNING_FROM if arguments.tuning else 0
    methods = [method for method in arguments.only or (*CATALOGUE, RANDOM) if method not in arguments.without]
    file = arguments.folder / f"{name}-{first}.json"
    trials: list[Trial] = json.loads(file.read_text()) if file.exists() else []
    trials += [{"methods": {}, "left_out": []} for _ in range(len(trials), arguments.inputs)]
    if unfinished := [index for index in range(arguments.inputs) if _lacking(trials[index], methods)]:
        model, inputs = heedmap.load(setup.model, arguments.device), setup.inputs(first + arguments.inputs)[first:]
        for index in (index for index in unfinished if index < len(inputs)):  # some models have only a few
            with model.running():
                shared = SharedRemovals(model.problem(**inputs[index], **setup.arguments))
                extend(trials[index], shared, setup, methods, first + index)
            file.write_text(json.dumps(trials))
    return [trial for trial in trials if trial["methods"]]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.faithfulness", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of: {', '.join(SETUPS)}")
    parser.add_argument("--inputs", type=int, default=100)
    parser.add_argument("--tuning", action="store_true", help="use the inputs that settings are chosen on")
    parser.add_argument("--only", action="append", metavar="METHOD")
    parser.add_argument("--without", action="append", default=[], metavar="METHOD")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    arguments.folder.mkdir(parents=True, exist_ok=True)
    results = {name: run(name, arguments) for name in arguments.models or SETUPS}
    print("\n".join(tables({name: trials for name, trials in results.items() if trials})))


if __name__ == "__main__":
    main()
