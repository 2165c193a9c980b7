"""One source and output as a problem for methods and checks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from heedmap.attribution.chunks import rows_per_pass
from heedmap.attribution.problem import Case, PathPlan, Problem, Trace
from heedmap.attribution.units import Target
from heedmap.models.networks.layers.attention import Tap
from heedmap.models.task import scrambled_copy
from heedmap.models.tasks.generate.attention import StepAttention
from heedmap.models.tasks.generate.interventions import Interventions
from heedmap.models.tasks.generate.layout import axes_of, reaching, units_of
from heedmap.models.tasks.generate.passes import Passes, each_step_alone
from heedmap.models.tasks.generate.request import Written, step_labels
from heedmap.models.tasks.generate.writer import Tokenised, Writer, quoted

ALTERNATIVES = 5
MOST_FROM_TRACE = 1024  # targets times positions; past it, passes of a few targets each are quicker and smaller
CLOSE_LOGITS = 1e-3  # writing reuses earlier states and teacher forcing does not, so their rounding differs


@dataclass(frozen=True, kw_only=True)
class Question:
    """Which steps to explain, and how."""

    step: int | None  # one step, or all of them
    rival: int | None
    score_kind: str
    prefix: str
    units: str
    baseline: str
    baseline_meaning: str
    path: PathPlan


def problem_of(writer: Writer, written: Written, question: Question) -> Problem:
    """Its case has the prediction, context and warnings. The caller adds the user's inputs."""
    source, output = written.source, written.output
    steps = range(len(output.ids)) if question.step is None else [question.step]
    prefix = writer.embed(output.ids[: steps[-1]], source=False).detach()
    attributed = question.prefix == "attributed" and any(output.spans[: steps[-1]])
    inputs = (writer.embed(source.ids, source=True).detach(), *[prefix] * attributed)
    device = prefix.device
    tokens = torch.tensor([output.ids[step] for step in steps], device=device)
    passes = Passes(writer, prefix, steps, tokens, question.score_kind, question.rival)
    found = units_of(writer, source, output, steps[-1] * attributed, question.units)

    trace, states, logits, encoder_layers = _traced(passes, inputs)

    def gradients(at: tuple[Tensor, ...], targets: Sequence[int]) -> Iterator[tuple[Tensor, ...]]:
        whole = at is inputs and list(targets) == list(range(len(steps)))
        if not whole or len(steps) * (len(source.ids) + steps[-1]) > MOST_FROM_TRACE:
            return passes.gradients(at, targets)
        (slopes,) = torch.autograd.grad(trace.scores.sum(), states, retain_graph=True)
        return iter([each_step_alone(states, slopes, trace.inputs)])

    attention = None
    if trace.maps:
        lead = 0 if writer.has_encoder else len(source.ids) - 1
        axes = axes_of(writer, source, output, steps[-1], found.owners.tolist())
        attention = StepAttention(trace, encoder_layers, [lead + step for step in steps], axes)
    baselines = tuple(
        _baseline(writer, x, text, question.baseline, is_source)
        for x, text, is_source in zip(inputs, (source, output), (True, False), strict=False)
    )
    changed = Interventions(
        passes, inputs, baselines, found.owners.to(device), written, logits, question.step is not None
    )
    parts = replace(found.parts, reaches=reaching(found.parts.owners, len(found.parts.units), len(source.ids), steps))
    labels = step_labels(writer, output)
    against = "" if question.rival is None else f" against {writer.label(question.rival)}"
    scope = "of the source and the earlier output" if attributed else "of the source"
    return Problem(
        inputs=inputs,
        baselines=baselines,
        score=passes.score,
        units=found.units,
        targets=[Target(labels[step] + against, question.score_kind) for step in steps],
        owners=found.owners,
        baseline_name=f"{question.baseline_meaning} {scope}",
        chunk=rows_per_pass(2 * writer.floats_per_row(len(source.ids), steps[-1] + 1), device, most=128),
        path=question.path,
        case=_case(passes, written, logits),
        predict_without=changed.predict_without,
        protected=[at for at, unit in enumerate(found.units) if unit.kind == "prefix"],
        reaches=reaching(found.owners, len(found.units), len(source.ids), steps),
        parts=None if writer.symbols_are_units else parts,
        attention=attention,
        heads=changed.heads(attention) if attention else None,
        scrambled=lambda seed: problem_of(writer.on(scrambled_copy(writer.network, seed)), written, question),
        gradients=gradients,
    )


def _traced(passes: Passes, inputs: tuple[Tensor, ...]) -> tuple[Trace, Tensor, Tensor, int]:
    """The pass at the real input, its last states, its logits [target, token], and how many maps are the encoder's."""
    leaves = tuple(x.detach().requires_grad_() for x in inputs)
    tap = Tap()
    with torch.enable_grad():
        memory = passes.writer.encode(leaves[0], tap)
        encoder_layers = len(tap.maps)
        # Even a fixed prefix takes gradients, so that every map has slopes.
        prefix = leaves[1] if len(leaves) > 1 else passes.prefix.detach().requires_grad_()
        states, logits = passes.writer.decode(memory, prefix, tap, passes.steps)
        return Trace(leaves, passes.scores_of(logits)[0], tap.maps), states, logits[0].detach(), encoder_layers


def _baseline(writer: Writer, vectors: Tensor, text: Tokenised, baseline: str, is_source: bool) -> Tensor:
    """Special tokens are the model's own furniture, and stay as they are."""
    is_text = torch.tensor([span is not None for span in text.spans[: vectors.shape[1]]], device=vectors.device)
    return torch.where(is_text[:, None], writer.baseline_vector(baseline, source=is_source).detach(), vectors)


def _case(passes: Passes, written: Written, logits: Tensor) -> Case:
    writer, output = passes.writer, written.output
    log_probabilities = logits.log_softmax(dim=-1)
    chosen = log_probabilities.gather(1, passes.tokens[:, None])
    ranks = (log_probabilities > chosen + CLOSE_LOGITS).sum(dim=1).add(1).tolist()
    likeliest, rivals = (found.tolist() for found in log_probabilities.exp().topk(min(ALTERNATIVES, logits.shape[1])))
    steps: list[dict[str, Any]] = [
        {
            "step": step,
            "label": writer.label(output.ids[step]),
            "span": list(span) if (span := output.spans[step]) else None,
            "probability": probability,
            "rank": ranks[at],
            "alternatives": [
                {"label": writer.label(token), "probability": share, "chosen": token == output.ids[step]}
                for token, share in zip(rivals[at], likeliest[at], strict=True)
            ],
        }
        for at, (step, probability) in enumerate(zip(passes.steps, chosen[:, 0].exp().tolist(), strict=True))
    ]
    whole = len(steps) == len(output.ids)
    # BART and its kin are made to write their end token when the limit comes.
    ended_by_force = whole and not written.forced and len(steps) == written.limit and ranks[-1] > 1
    cut_short = written.cut_short or ended_by_force
    context: dict[str, Any] = {
        "tokens": step_labels(writer, output),
        "steps": steps,  # one for each target
        "noun": "symbol" if writer.symbols_are_units else "token",
    }
    if passes.rival is not None:
        context["contrast"] = {
            "label": writer.label(passes.rival),
            "probability": log_probabilities[0, passes.rival].exp().item(),
        }
    prediction = {
        "output": output.text,
        "forced": written.forced,
        "own_output": written.own.text,
        "cut_short": cut_short,
    }
    if whole:
        prediction["log_probability"] = chosen.sum().item()
    overruled = (
        [] if written.forced else [step["label"] for step in steps[: len(steps) - ended_by_force] if step["rank"] > 1]
    )
    return Case(prediction=prediction, context=context, warnings=_warnings(written, cut_short, overruled))


def _warnings(written: Written, cut_short: bool, overruled: Sequence[str]) -> list[str]:
    warnings = written.warnings
    if cut_short and not written.forced:
        warnings.append(f"The output stopped at the limit of {written.limit} tokens. Raise max_tokens for more.")
    if overruled:
        warnings.append(
            f"The model's generation settings, such as a ban on repeats, chose {quoted(overruled)} over a likelier "
            "token. The scores are the model's own, before those settings."
        )
    return warnings
