"""Problems small enough to solve on paper."""

from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import torch

from heedmap.attribution.explain import Origin
from heedmap.attribution.problem import Head, Heads, Outcome, Problem, Trace
from heedmap.attribution.study import Study
from heedmap.attribution.units import Target, Unit
from heedmap.models.text.wiring import rolled_back


def toy(score, values, *, targets=1, baseline=0.0, **fields):
    """One number per unit. `score` takes [batch, unit] and gives [batch] or [batch, target]."""
    inputs = torch.as_tensor(values, dtype=torch.float64)[None]
    return Problem(
        inputs=(inputs,),
        baselines=(torch.full_like(inputs, baseline),),
        score=lambda x: score(x).reshape(len(x), targets),
        units=[Unit("number", f"x{at}") for at in range(inputs.shape[1])],
        targets=[Target(f"y{at}") for at in range(targets)],
        **fields,
    )


def study_of(problem):
    return Study(SimpleNamespace(origin=Origin("toy", "toy"), running=nullcontext), {}, problem)


def linear(weights, **fields):
    """With every input at 1, each unit's true attribution is its weight."""
    weights = torch.as_tensor(weights, dtype=torch.float64)
    return toy(lambda x: x @ weights, torch.ones_like(weights), **fields)


def predicting(problem, level):
    """The same problem, which says "yes" while its score is above `level`."""

    def outcomes(keep):
        return [
            Outcome("yes" if above else "no", above)
            for above in (problem.scores_keeping(keep) > level).flatten().tolist()
        ]

    return replace(problem, predict_without=outcomes)


def threshold(weights, level):
    return predicting(linear(weights), level)


def network(seed, count=20):
    """A random two-layer network on fixed inputs, which knows how to scramble itself."""
    generator = torch.Generator().manual_seed(seed)
    first, second = (torch.randn(*shape, generator=generator).double() for shape in ((count, 8), (8,)))
    values = torch.linspace(0.5, 1.5, count)
    return toy(lambda x: (x @ first / count**0.5).tanh() @ second, values, scrambled=lambda n: network(n + 1000, count))


class FixedAttention:
    """Two residual layers of given weights [layer, head, query, key], read at position 0."""

    head_axis = 1

    def __init__(self, weights, values):
        self.weights = torch.tensor(weights, dtype=torch.float64)
        leaf = torch.tensor([values], dtype=torch.float64, requires_grad=True)
        maps = []
        self.traced = Trace((leaf,), self.run(leaf, lambda _, weights: maps.append(weights) or weights)[0, None], maps)

    def run(self, x, probe=lambda depth, weights: weights):
        for depth, layer in enumerate(self.weights):
            x = x + torch.einsum(
                "bhqk,bk->bq", probe(depth, layer.expand(len(x), -1, -1, -1).clone().requires_grad_()), x
            )
        return x[:, 0]

    def problem(self):
        names = [Head("toy", layer, head) for layer in range(2) for head in range(self.weights.shape[1])]
        x = self.traced.inputs[0].detach()

        def headless(keep):
            gates = keep.unflatten(1, (2, -1))[..., None, None]
            return self.run(x.expand(len(keep), -1), lambda depth, weights: weights * gates[:, depth])[:, None]

        heads = Heads(names, headless, lambda keep: [Outcome(f"{row.item():g}", False) for row in headless(keep)])
        return toy(self.run, x[0], attention=self, heads=heads)

    def trace(self):
        return self.traced

    def direct(self, mixed, target):
        return mixed[-1][0, 0]

    def chain(self, mixed, target):
        flow = torch.eye(self.weights.shape[-1], dtype=torch.float64)[0]
        return rolled_back(flow, [weights[0] for weights in mixed])

    def records(self):
        return []
