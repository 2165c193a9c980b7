"""One node's class as a problem for the methods and checks."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from heedmap.attribution.chunks import rows_per_pass
from heedmap.attribution.problem import Case, Heads, Outcome, PathPlan, Problem, Trace
from heedmap.models.backbones.pyg.engine import EdgeTap
from heedmap.models.data.graphs.graph import NodeId
from heedmap.models.tasks.graph.attention import TreeAttention
from heedmap.models.tasks.graph.scores import ClassScore
from heedmap.models.tasks.graph.subjects import Subject

NO_EDGE_WEIGHTS = "this network's layers cannot fade an edge so that weight 0 is the edge deleted"
NO_ATTENTION = "this network is not a chain of GATConv or GATv2Conv layers"
PIECE_RATIO, MOST_PIECES = 8, 12


@dataclass(frozen=True, eq=False)
class FirstPass:
    """The one pass at the real input, which gives the prediction, the maps and their gradients."""

    subject: Subject
    leaf: Tensor
    logits: Tensor  # [1, class]
    tap: EdgeTap | None

    @classmethod
    def over(cls, subject: Subject) -> "FirstPass":
        leaf = subject.input.detach().requires_grad_()
        tap = EdgeTap() if subject.engine.abilities.attends else None
        with torch.enable_grad():
            return cls(subject, leaf, _scorer(subject)(leaf, tap), tap)


def problem_of(
    first: FirstPass,
    score: ClassScore,
    names: Sequence[str],
    ids: Sequence[NodeId],
    case: Case,
    scrambled: Callable[[int], Problem],
) -> Problem:
    subject, logits = first.subject, _scorer(first.subject)
    predicted = int(first.logits.argmax())

    def outcomes(found: Tensor) -> list[Outcome]:
        chances, classes = (one.tolist() for one in found.softmax(dim=1).max(dim=1))
        return [Outcome(f"{names[at]} ({p:.0%})", at == predicted) for p, at in zip(chances, classes, strict=True)]

    def logits_with_heads(keep: Tensor) -> Tensor:
        return logits(subject.input.expand(len(keep), *subject.input.shape[1:]), EdgeTap(keep))

    attention = heads = None
    if first.tap is not None:
        with torch.enable_grad():
            trace = Trace((first.leaf,), score(first.logits)[0], [layer.weights for layer in first.tap.layers])
        attention = TreeAttention(subject, first.tap.layers, trace, ids)
        heads = Heads(
            attention.heads(),
            lambda keep: score(logits_with_heads(keep)),
            lambda keep: outcomes(logits_with_heads(keep)),
        )
    return Problem(
        inputs=(subject.input,),
        baselines=(subject.baseline,),
        score=lambda batch: score(logits(batch, None)),
        units=subject.units,
        targets=[score.target(names)],
        baseline_name=subject.baseline_name,
        chunk=_chunk(subject),
        path=_path(subject, attention),
        case=case,
        score_without=lambda keep: score(subject.logits_keeping(keep)),
        predict_without=lambda keep: outcomes(subject.logits_keeping(keep)),
        inputs_without=lambda keep: (subject.input_keeping(keep),),
        protected=subject.protected,
        attention=attention,
        heads=heads,
        scrambled=scrambled,
        refusals=_refusals(subject),
    )


def _can_fade(subject: Subject) -> bool:
    return subject.engine.abilities.weighs_edges or not subject.fades_edges


def _scorer(subject: Subject) -> Callable[[Tensor, EdgeTap | None], Tensor]:
    """Where units cannot be faded, each is either there or deleted, and the methods that need slopes are refused."""
    return subject.logits if _can_fade(subject) else lambda batch, tap: subject.logits_keeping(batch > 0.5)


def _refusals(subject: Subject) -> dict[str, str]:
    refusals: dict[str, str] = {}
    if not _can_fade(subject):
        refusals |= dict.fromkeys(("integrated_gradients", "gradient", "gradient_x_input"), NO_EDGE_WEIGHTS)
    if not subject.engine.abilities.attends:
        refusals |= dict.fromkeys(("attention", "attention_rollout", "gradient_attention"), NO_ATTENTION)
    return refusals


def _path(subject: Subject, attention: TreeAttention | None) -> PathPlan:
    """Neighbours take over from a self-loop once their weight passes its share, so steps crowd down to that share."""
    if not subject.fades_edges:
        return PathPlan(points=16, budget=512)
    even_share = 1 / (1 + torch.bincount(subject.copies.edges[1], minlength=1).max().item())
    share = max(min(even_share, attention.least_self_attention() if attention else 1.0), 1e-30)
    pieces = min(1 + math.ceil(-math.log(share, PIECE_RATIO)), MOST_PIECES)
    # With the most pieces, they widen until they reach past the share.
    ratio = max(float(PIECE_RATIO), share ** (-1 / (MOST_PIECES - 2)))
    return PathPlan(cuts=(0.0, *(ratio**-at for at in reversed(range(pieces)))), budget=512)


def _chunk(subject: Subject) -> int:
    copies = subject.copies
    hidden = sum(len(weight) for weight in subject.engine.body.parameters() if weight.dim() == 2) + 64
    floats = 6 * subject.input.numel() + 3 * subject.encoded.numel()
    floats += 8 * hidden * (copies.edges.shape[1] + copies.node_count)
    return rows_per_pass(floats, subject.input.device)
