"""Which method should I use? Every method on real inputs, judged by the deletion test.

`python -m benchmarks.faithfulness [MODEL ...]` prints one Markdown table for each model.
"""

import argparse
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from typing import Any, NamedTuple

import torch

import heedmap
from benchmarks import graph_inputs, qa_inputs, risk_inputs, seq2seq_inputs
from benchmarks.harness import timed
from heedmap.attribution.catalogue import title_of
from heedmap.attribution.checks.deletion import DeletionTest
from heedmap.attribution.methods import attribute, methods_for
from heedmap.attribution.methods.base import Attribution, Options

DISTILBERT = "distilbert/distilbert-base-cased-distilled-squad"
RECIPE = "Captum's usual recipe"  # 50 steps from [PAD]
RANDOM = "Random values"
FIRST_SEED = 1000  # each input has its own random values, and none shares the deletion test's seed


class Trial(NamedTuple):
    """One method on one input. With several targets, gaps are their mean and each has a verdict."""

    gap: float
    verdicts: list[str]
    seconds: float


def short_passages(count: int) -> list[dict[str, str]]:
    """The shortest, since the cost of removal methods grows with the square of the length."""
    return sorted(qa_inputs.real_inputs(10_000), key=lambda one: len(one["passage"]))[:count]


SOURCES: dict[str, Callable[[int], list[dict[str, Any]]]] = {
    "qanet": short_passages,
    "pronouncer": seq2seq_inputs.real_inputs,
    "gat-cora": graph_inputs.real_inputs,
    "icu-risk": risk_inputs.real_inputs,
    "icu-risk-attention": risk_inputs.real_inputs,
    DISTILBERT: short_passages,
}

loaded = cache(heedmap.load)


def trials(
    name: str, device: str, only: list[str] | None, verdicts: bool, seed: int, inputs: dict[str, Any]
) -> dict[str, Trial]:
    model = loaded(name, device)
    with model.running():
        shared, problem = timed(partial(model.problem, **inputs))
        test = DeletionTest(problem)
        random = torch.Generator().manual_seed(FIRST_SEED + seed)
        noise = torch.randn(len(problem.units), len(problem.targets), generator=random)
        work = {method: partial(attribute, problem, method) for method in methods_for(problem)}
        work = {title_of(method): run for method, run in work.items() if not only or method in only}
        work[RANDOM] = lambda: Attribution(noise)
        if name == DISTILBERT:
            from_padding = model.problem(**inputs, baseline="pad")
            work[RECIPE] = partial(attribute, from_padding, "integrated_gradients", Options(steps=50))
        found = {}
        for title, run in work.items():
            seconds, result = timed(run)
            checks = test.run(result.values.cpu(), signed=result.signed) if verdicts else []
            gap = statistics.fmean(test.gaps(result.values, signed=result.signed)) if len(test.removable) > 1 else 0.0
            found[title] = Trial(gap, [check["verdict"] for check in checks], shared + seconds)
        return found


def table(name: str, results: list[dict[str, Trial]]) -> Iterator[str]:
    by_method = defaultdict(list)
    for result in results:
        for title, trial in result.items():
            by_method[title].append(trial)
    yield f"\n### `{name}`, {len(results)} inputs\n"
    yield "| Method | Mean gap ± 95% | Inputs that beat random | Too few units | Targets that do | Median time |"
    yield "|---|---|---|---|---|---|"
    for title, found in sorted(by_method.items(), key=lambda item: -statistics.fmean(one.gap for one in item[1])):
        gaps = [one.gap for one in found]
        told = [[verdict == "pass" for verdict in one.verdicts if verdict != "inconclusive"] for one in found]
        told = [passes for passes in told if passes]
        cells = [
            title,
            f"{statistics.fmean(gaps):.3g} ± {_margin(gaps):.2g}",
            f"{sum(2 * sum(passes) > len(passes) for passes in told)} of {len(told)}",
            str(len(found) - len(told)),
            f"{sum(map(sum, told)) / max(sum(map(len, told)), 1):.0%}",
            f"{1000 * statistics.median(one.seconds for one in found):,.0f} ms",
        ]
        cells[2:5] = cells[2:5] if found[0].verdicts else ["–"] * 3
        yield f"| {' | '.join(cells)} |"
    if RECIPE in by_method:
        yield ""
        for title in (title for title in by_method if title not in (RECIPE, RANDOM)):
            leads = [ours.gap - theirs.gap for ours, theirs in zip(by_method[title], by_method[RECIPE], strict=True)]
            yield f"- {title} minus the recipe, input by input: {statistics.fmean(leads):+.2f} ± {_margin(leads):.2f}"


def _margin(values: list[float]) -> float:
    return 1.96 * statistics.stdev(values) / math.sqrt(len(values))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.faithfulness", description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of: {', '.join(SOURCES)}")
    parser.add_argument("--inputs", type=int, default=100)
    parser.add_argument("--skip", type=int, default=0, help="start after this many, for a set to choose settings on")
    parser.add_argument("--method", action="append", help="by default, all")
    parser.add_argument("--gaps-only", action="store_true", help="skip the random orders, which cost the most")
    parser.add_argument("--workers", type=int, default=1, help="processes, of one thread each")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.workers, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        for name in arguments.models or SOURCES:
            inputs = SOURCES[name](arguments.skip + arguments.inputs)[arguments.skip :]
            run = partial(trials, name, arguments.device, arguments.method, not arguments.gaps_only)
            results = list(pool.map(run, range(len(inputs)), inputs))
            print("\n".join(table(name, results)), flush=True)


if __name__ == "__main__":
    main()
