"""How often each method's explanation of a Cora link or of a molecule's solubility passes the challenge."""

from collections import Counter, defaultdict

import torch

import heedmap
from benchmarks.graph_inputs import real_links, real_molecules

COUNT = 50
METHODS = ("auto", "occlusion", "integrated_gradients", "gradient_attention", "attention")


def main() -> None:
    torch.set_num_threads(1)
    print("| Model | Method | Pass | Fail | Inconclusive |\n|---|---|---|---|---|")
    for name, inputs in (("gat-cora-links", real_links(COUNT)), ("gat-solubility", real_molecules(COUNT))):
        model, verdicts = heedmap.load(name, device="cpu"), defaultdict(Counter)
        for arguments in inputs:
            study = model.study(**arguments)
            for method in METHODS:
                verdicts[method][study.explain(method, check="quick").targets[0].checks["challenge"]["verdict"]] += 1
        for method, counts in verdicts.items():
            shares = [f"{counts[verdict] / len(inputs):.0%}" for verdict in ("pass", "fail", "inconclusive")]
            print(f"| {' | '.join([name, method, *shares])} |", flush=True)


if __name__ == "__main__":
    main()
