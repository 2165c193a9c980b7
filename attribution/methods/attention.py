"""The methods that read what the model formed on its own pass: attention weights, or a prediction at every step."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from heedmap.attribution import progress
from heedmap.attribution.methods.base import Attribution
from heedmap.attribution.options import Options
from heedmap.attribution.probe import Attention, Maps
from heedmap.attribution.problem import Problem


def raw_attention(problem: Problem, options: Options) -> Attribution:
    """The weight that the target's own place gives to each unit, averaged over heads.

    Bahdanau, Cho and Bengio 2015, "Neural Machine Translation by Jointly Learning to Align and Translate".
    """
    return _from_head_means(problem, _attention_of(problem).direct)


def attention_rollout(problem: Problem, options: Options) -> Attribution:
    """The product of the layers' attention A, where a layer with a residual path counts as (I + A) / 2.

    Abnar and Zuidema 2020, "Quantifying Attention Flow in Transformers".
    """
    return _from_head_means(problem, _attention_of(problem).rollout)


def gradient_attention(problem: Problem, options: Options) -> Attribution:
    """Rollout of the positive part of attention times its gradient, as shares that sum to 1.

    Chefer, Gur and Wolf 2021, "Generic Attention-model Explainability for Interpreting Bi-Modal and Encoder-Decoder
    Transformers".
    """
    values = torch.stack([_relevance(problem, target) for target in range(len(problem.targets))], dim=1)
    warning = "No attention on these units raises the score, so their values are all 0."
    return Attribution.by_position(problem, values, signed=False, warnings=() if values.any(0).all() else (warning,))


def prediction_difference(problem: Problem, options: Options) -> Attribution:
    """The prediction just after a unit arrived, less the prediction just before.

    Hardt et al. 2020, "Explaining an increase in predicted risk for clinical alerts".
    """
    assert problem.removal.running is not None  # `attribute` refuses the method otherwise
    with torch.no_grad():
        return Attribution(problem.removal.running().diff(dim=0))


def _attention_of(problem: Problem) -> Attention:
    assert problem.attention is not None  # `attribute` refuses the method otherwise
    return problem.attention


def _from_head_means(problem: Problem, read: Callable[[Maps, Sequence[int]], Tensor]) -> Attribution:
    maps = {site: weights[0].detach().mean(dim=0) for site, weights in problem.trace.maps.items()}
    values = torch.stack([read(maps, target.places) for target in problem.targets], dim=1).to(problem.device)
    return Attribution.by_position(problem, values, signed=False)


def _relevance(problem: Problem, target: int) -> Tensor:
    """[position]: one target's values for `gradient_attention`."""
    progress.report("Following attention", target, len(problem.targets))
    trace, rollout, places = problem.trace, _attention_of(problem).rollout, problem.targets[target].places
    gradients = torch.autograd.grad(
        trace.output[0, target], list(trace.maps.values()), retain_graph=True, materialize_grads=True
    )
    # Double precision, because the flow is small beside the residual path that is subtracted from it.
    maps = {
        site: (weights.detach() * gradient)[0].clamp(min=0).mean(dim=0).cpu().double()
        for (site, weights), gradient in zip(trace.maps.items(), gradients, strict=True)
    }
    # What arrives by residual paths alone is the target's own place, whatever the model did.
    residual = rollout({site: torch.zeros_like(weights) for site, weights in maps.items()}, places)
    flow = (rollout(maps, places) - residual).clamp(min=0) * (problem.unit_of.cpu() >= 0)
    return (flow / flow.sum().clamp(min=torch.finfo(flow.dtype).tiny)).to(problem.scores)
