"""One span of one window, as a problem."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from heedmap.attribution.maps import AttentionMaps
from heedmap.attribution.problem import Case, Group, Heads, Outcome, Problem, Trace
from heedmap.attribution.units import Target, Unit
from heedmap.models.networks.layers.attention import Tap
from heedmap.models.task import scrambled_copy
from heedmap.models.tasks.qa.answers import Reading
from heedmap.models.tasks.qa.reader import Reader
from heedmap.models.tasks.qa.windows import Window
from heedmap.models.text.units import sentence_spans, text_units


class Pass:
    """A window's forward pass with its maps and graph. It is made at most once, and only if something needs it."""

    def __init__(self, reader: Reader, window: Window) -> None:
        self.reader, self.window = reader, window
        self.inputs = reader.vectors([window])
        self._made: tuple[tuple[Tensor, ...], Tensor, list[Tensor]] | None = None

    def run(self) -> tuple[tuple[Tensor, ...], Tensor, list[Tensor]]:
        """The leaves, the logits [place, 2] and the maps."""
        if self._made is None:
            tap = Tap()
            with torch.inference_mode(False), torch.enable_grad():
                leaves = tuple(x.detach().requires_grad_() for x in self.inputs)
                self._made = leaves, self.reader.logits([self.window], leaves, tap)[0], tap.maps
        return self._made


@dataclass(frozen=True)
class Goal:
    """What to explain in a window, and how."""

    first: int
    last: int
    label: str
    level: str
    baseline: str
    abstain: bool
    is_part: bool  # the passage has other windows


class SpanAttention:
    head_axis = 1

    def __init__(self, source: Pass, goal: Goal, owners: Tensor) -> None:
        self._source, self._goal, self._owners = source, goal, owners
        self._trace: Trace | None = None

    def trace(self) -> Trace:
        if self._trace is None:
            leaves, logits, maps = self._source.run()
            with torch.inference_mode(False), torch.enable_grad():
                self._trace = Trace(leaves, _span_score(logits, self._goal), maps)
        return self._trace

    def direct(self, mixed: Sequence[Tensor], target: int) -> Tensor:
        return self._source.reader.direct([one[0] for one in mixed], self._goal.first, self._goal.last)

    def chain(self, mixed: Sequence[Tensor], target: int) -> Tensor:
        return self._source.reader.chain([one[0] for one in mixed], self._goal.first, self._goal.last)

    def records(self) -> list[AttentionMaps]:
        maps = [weights[0].detach().cpu().numpy() for weights in self.trace().maps]
        return self._source.reader.records(self._source.window, maps, self._owners.tolist())


def span_problem(source: Pass, goal: Goal, case: Case) -> Problem:
    reader, window, inputs = source.reader, source.window, source.inputs
    found = text_units({"question": window.question, "passage": window.passage}, window.tokens, goal.level)
    owners = found.owners.to(reader.device)

    def replaced(keep: Tensor, baseline: str) -> tuple[Tensor, ...]:
        """The inputs without some units. Special tokens belong to no unit, and always stay."""
        stays = torch.nn.functional.pad(keep, (0, 1), value=True)[:, owners].split([x.shape[1] for x in inputs], dim=1)
        stand_in = reader.stand_in(baseline)
        return tuple(torch.where(some[..., None], x, stand_in) for some, x in zip(stays, inputs, strict=True))

    def without_units(keep: Tensor) -> Tensor:
        return reader.logits([window], replaced(keep, "mask"))

    def without_heads(keep: Tensor) -> Tensor:
        return reader.logits([window], [x.expand(len(keep), -1, -1) for x in inputs], Tap(keep.to(reader.device)))

    def predict_without(keep: Tensor) -> list[Outcome]:
        removed = [[unit for unit, stays in zip(found.units, row, strict=True) if not stays] for row in keep.tolist()]
        return list(map(partial(_outcome, window, goal), without_units(keep).cpu(), removed))

    def scrambled(seed: int) -> Problem:
        twin = copy.copy(reader)
        twin.network = scrambled_copy(reader.network, seed)
        return span_problem(Pass(twin, window), goal, case)

    heads = Heads(
        reader.heads(),
        lambda keep: _span_score(without_heads(keep), goal),
        lambda keep: [_outcome(window, goal, logits) for logits in without_heads(keep).cpu()],
    )
    answer_units = found.owners[window.lead + goal.first : window.lead + goal.last + 1].unique().tolist()
    return Problem(
        inputs=inputs,
        baselines=replaced(owners.new_zeros(1, len(found.units), dtype=torch.bool), goal.baseline),
        score=lambda *vectors: _span_score(reader.logits([window], vectors), goal),
        units=found.units,
        targets=[Target(goal.label, "span_logit")],
        owners=found.owners,
        baseline_name=reader.baselines[goal.baseline],
        chunk=reader.chunk(window),
        path=reader.path,
        case=replace(case, warnings=(*case.warnings, *_unreadable(found.parts.units))),
        score_without=lambda keep: _span_score(without_units(keep), goal),
        predict_without=predict_without,
        protected=[unit for unit in answer_units if unit >= 0],
        groups=_sentences(window.passage, found.units),
        parts=found.parts,
        attention=SpanAttention(source, goal, found.owners) if heads.names else None,
        heads=heads if heads.names else None,
        scrambled=scrambled,
    )


def _span_score(logits: Tensor, goal: Goal) -> Tensor:
    """[..., place, 2] -> [..., 1]"""
    return (logits[..., goal.first, 0] + logits[..., goal.last, 1])[..., None]


def _outcome(window: Window, goal: Goal, logits: Tensor, removed: Sequence[Unit] = ()) -> Outcome:
    reading = Reading([window], [logits])
    best = reading.answer(reading.ranked(goal.abstain)[0])
    hidden = [unit for unit in removed if unit.kind == "passage" and unit.start < best.end and best.start < unit.end]
    said = f"“{best.answer}”{', a place where words were hidden' if hidden else ''}" if best.answer else "no answer"
    where = " within the attributed part" if goal.is_part else ""
    same = (best.start, best.end) == window.characters(goal.first, goal.last)
    return Outcome(f"{said} ({best.probability:.0%}{where})", same and not hidden)


def _sentences(passage: str, units: Sequence[Unit]) -> list[Group]:
    read = [(at, unit) for at, unit in enumerate(units) if unit.kind == "passage"]
    groups = [
        Group(passage[start:end], [at for at, unit in read if start <= unit.start < end])
        for start, end in sentence_spans(passage, read[0][1].start, read[-1][1].end)
    ]
    return [group for group in groups if group.members]


def _unreadable(parts: Sequence[Unit]) -> list[str]:
    labels = list(dict.fromkeys(part.label for part in parts if part.details.get("unknown")))
    shown = ", ".join(label[:20] for label in labels[:5]) + (f" and {len(labels) - 5} more" if len(labels) > 5 else "")
    return [f"The model's vocabulary lacks {shown}, so it cannot read what is written there."] if labels else []
