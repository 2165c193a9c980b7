"""How often integrated gradients adds up on t5-small: `python -m benchmarks.seq2seq_convergence`."""

import argparse
import statistics
from functools import partial

import numpy as np

import heedmap
from benchmarks.harness import INTEGRATED_GRADIENTS, timed
from benchmarks.seq2seq_inputs import T5, t5_sources


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.seq2seq_convergence", description=__doc__)
    parser.add_argument("--sentences", type=int, default=20)
    parser.add_argument("--part", default="test_2016_flickr", help="Multi30k's part; settings are chosen on val")
    parser.add_argument("--baseline", action="append", help="by default, mask")
    arguments = parser.parse_args()
    model = heedmap.load(T5)
    print("| Baseline | Output tokens | Within 5% | Within the default tolerance | Most steps | Seconds a sentence |")
    print("|---|---|---|---|---|---|")
    for baseline in arguments.baseline or ["mask"]:
        explain = partial(model.explain, **INTEGRATED_GRADIENTS, prefix="fixed", baseline=baseline)
        runs = [timed(partial(explain, source=source)) for source in t5_sources(arguments.sentences, arguments.part)]
        targets = [target for _, result in runs for target in result.targets]
        changes = np.array([target.score - target.baseline_score for target in targets])
        misses = np.abs([target.values.sum() for target in targets] - changes)
        cells = [
            baseline,
            len(targets),
            f"{np.mean(misses <= 0.05 * np.abs(changes)):.1%}",
            f"{statistics.mean(target.converged for target in targets):.1%}",
            max(result.settings["steps"] for _, result in runs),
            f"{statistics.median(seconds for seconds, _ in runs):.1f}",
        ]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
