"""Running a batch's stored inputs again with a pattern removed or added, in whichever process holds the model.

A text is edited as a user would retype it, and given to `predict`. Any other input loses units as in its explanation.
"""

import json
import math
import random
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.removal.cache import keeping
from heedmap.attribution.units import Outcome
from heedmap.models.batch.folder import Batch, Row
from heedmap.models.batch.found import NOT_A_SAMPLE
from heedmap.models.batch.job import INPUT_FAULTS, STOPPING, task_inputs, units_at_baseline
from heedmap.models.batch.patterns import Level, Pattern, Seen, where_in
from heedmap.models.batch.scoring import Scoring
from heedmap.models.batch.workers import AnyModel, Runner, runner_for
from heedmap.models.core.model import Model
from heedmap.models.tasks.module.model import ModuleModel
from heedmap.models.text.spans import retyped

_NOT_THE_SAME = "The model no longer gives the stored prediction."
_MOST_DIFFERING = 0.05  # of the rows; another device may tip a few
_CONTROLS = 3  # for each removal or insertion
_SAME_CONFIDENCE = 0.02  # another device, or half precision, rounds differently

Units = frozenset[int]


class Piece(NamedTuple):
    """A word to insert: the text that it came from, and its spelling or a module's token id."""

    kind: str
    typed: str | int
    is_joined: bool = False  # to the piece before it, with no space

    @classmethod
    def of(cls, scoring: Scoring, result: Explanation, unit: int, *, follows: bool = False) -> "Piece":
        """`follows` is whether it is inserted after the unit that it follows in this result."""
        one = result.units[unit]
        return cls(one.kind, scoring.spelling(result, one), follows and result.units[unit - 1].end == one.start)


Insertion = tuple[tuple[int, Piece], ...]  # each piece, after which of a row's two places it goes to


@dataclass(frozen=True)
class Said:
    """What the model said of a changed input."""

    prediction: str
    confidence: float | None
    is_changed: bool
    is_right: bool | None
    fall: float | None  # in the probability of the original prediction, or in a regression's value


Removal = Callable[[Sequence[Units]], list[Said | None]]  # with None where the model refuses what is left


@dataclass(frozen=True)
class Visit:
    """What to try on one row."""

    row: Row
    removed: Sequence[Pattern]
    added: Sequence[Pattern] = ()
    has_controls: bool = False


@dataclass(frozen=True)
class Trial:
    position: int
    pattern: Pattern
    is_added: bool
    said: Said
    controls: Sequence[bool] = ()  # whether other units, as many, changed the prediction in the pattern's place
    parts: Sequence[Said] = ()  # of several added words, with the first and then the last swapped for another


@dataclass(frozen=True)
class Experiment:
    """How a batch's rows are tried."""

    scoring: Scoring
    level: Level
    pieces: Mapping[Pattern, Sequence[Piece]] = field(default_factory=dict)
    stock: Sequence[Piece] = ()  # words as often as the data set has them, for controls

    def trials(self, model: Model[Any, Any], visits: Sequence[Visit]) -> tuple[list[Trial], dict[int, str]]:
        """With the cause, by position, for each row that could not be run again as it was."""
        model, trials, causes = model.tasks[self.scoring.task], list[Trial](), dict[int, str]()
        with model.running():
            for visit in visits:
                with refusals() as refused:
                    stored = StoredInput(model, visit.row, self.scoring, self.level.tolerance)
                    seen = Seen.of(visit.row, self.level)
                    trials += self._removals(stored, seen, visit)
                    trials += self._insertions(stored, seen, visit)
                if refused:
                    causes[visit.row["position"]] = refused[0]
        return trials, causes

    def _removals(self, stored: "StoredInput", seen: Seen, visit: Visit) -> list[Trial]:
        without: Removal = stored.retyped_without
        idle: Units = frozenset()
        if not self.level.retypes:
            names, idle, without = stored.removal({"over": "features"} if self.level.features else {})
            seen = replace(seen, names=names) if self.level.features else seen
        # What is at its baseline already has not been removed, so it is no test of the pattern, and no control.
        own = {pattern: units for pattern in visit.removed if (units := frozenset(seen.units_of(pattern)) - idle)}
        others = {pattern: _others(seen, units, idle) if visit.has_controls else [] for pattern, units in own.items()}
        sets = list(dict.fromkeys([*own.values(), *(units for some in others.values() for units in some)]))
        said = dict(zip(sets, without(sets), strict=True))
        return [
            Trial(seen.position, pattern, False, one, [s.is_changed for s in map(said.get, others[pattern]) if s])
            for pattern, units in own.items()
            if (one := said[units])
        ]

    def _insertions(self, stored: "StoredInput", seen: Seen, visit: Visit) -> Iterator[Trial]:
        """Every pattern goes to the same two random places of a row, so that they can share their controls."""
        draw, free = random.Random(seen.key), sorted(unit for units in seen.places.values() for unit in units)
        shares = sorted(draw.random() for _ in range(2))
        said = cache(lambda insertion: stored.retyped_with(insertion, shares, free))

        @cache
        def other(kind: str, turn: int, at: int) -> Piece:
            return draw.choice([piece for piece in self.stock if piece.kind == kind])

        def swapped(own: Insertion, turn: int, places: Sequence[int]) -> Insertion:
            return tuple((to, other(one.kind, turn, at) if at in places else one) for at, (to, one) in enumerate(own))

        for pattern in visit.added:
            places = range(2) if "pair" in pattern.kind else [0] * len(pattern.parts)
            own = tuple(zip(places, self.pieces[pattern], strict=True))
            with refusals():
                turns, ends = (range(_CONTROLS), {0, len(own) - 1}) if visit.has_controls else ((), set[int]())
                controls = dict.fromkeys(swapped(own, turn, range(len(own))) for turn in turns)
                parts = [said(swapped(own, 0, [end])) for end in sorted(ends) if len(own) > 1]
                yield Trial(seen.position, pattern, True, said(own), [said(one).is_changed for one in controls], parts)


class StoredInput:
    """An explained row's input, ready to be changed and run again. Raises InputError if it cannot be rebuilt."""

    def __init__(self, model: Model[Any, Any], row: Row, scoring: Scoring, tolerance: float | None) -> None:
        progress.report("Trying a row", 0, 0)  # where a run is cancelled
        self.model, self.row, self.scoring, self.tolerance = model, row, scoring, tolerance
        self.result = Explanation.from_dict(json.loads(row["explanation"]))
        arguments = scoring.arguments(self.result, json.loads(row["arguments"] or "null"))
        if arguments is None:
            raise InputError("The input was an object in memory, which a batch does not keep.")
        self.arguments, self._original = task_inputs(arguments), None

    @property
    def texts(self) -> dict[str, Any]:
        """By argument, each text or a module's token ids."""
        return self.scoring.texts_in(self.result, self.arguments)

    @property
    def typed_texts(self) -> dict[str, str]:
        """The same, with a module's tokens as a user would type them, and without their padding."""
        if not isinstance(self.model, ModuleModel):
            return self.texts
        readers, typed = self.model.readers, {}
        for name, ids in self.texts.items():
            typed[name] = readers[name].vocabulary.typed([token for token in ids if token != readers[name].padding])
        return typed

    def predicted(self, texts: Mapping[str, Any]) -> Said:
        """With these texts in place of its own."""
        self._require_same()
        return self._said(self._predict(texts))

    def retyped_without(self, sets: Sequence[Units]) -> list[Said | None]:
        self._require_same()
        said: list[Said | None] = [None] * len(sets)
        for at, units in enumerate(sets):
            gone, texts = [self.result.units[unit] for unit in sorted(units)], dict[str, Any]()
            for name, text in self.texts.items():
                own = [unit for unit in gone if unit.kind == name]
                if isinstance(text, str):
                    texts[name] = retyped(text, [(unit.start, unit.end) for unit in own])
                else:
                    places = {unit.position for unit in own}
                    texts[name] = [token for place, token in enumerate(text) if place not in places]
            with refusals():  # a text may be left empty, which says nothing about the pattern
                said[at] = self.predicted(texts)
        return said

    def retyped_with(self, insertion: Insertion, shares: Sequence[float], free: Sequence[int]) -> Said:
        """Pieces go before one of the `free` units, or after the last: a share of the way through their text."""
        texts, runs = self.texts, groupby(insertion, key=lambda placed: (placed[0], placed[1].kind))
        # From the end, so that the earlier places stay where they were.
        for place, name, pieces in reversed([(*where, [piece for _, piece in run]) for where, run in runs]):
            units, text = [one for unit in free if (one := self.result.units[unit]).kind == name], texts[name]
            before = int(shares[place] * (len(units) + 1))
            if isinstance(text, str):
                at = units[before].start if before < len(units) else units[-1].end
                space = "" if self.is_symbols(name) else " "
                words = "".join(f"{space * (not one.is_joined)}{one.typed}" for one in pieces).removeprefix(space)
                left, right = (space * bool(beside.strip()) for beside in (text[at - 1 : at], text[at : at + 1]))
                texts[name] = f"{text[:at]}{left}{words}{right}{text[at:]}"
            else:
                at = units[before].position if before < len(units) else units[-1].position + 1
                spare = len(text) - units[-1].position - 2 if len(set(text[-2:])) == 1 else 0  # of padding
                end = len(text) - min(max(spare, 0), len(pieces))  # since it may reach the network's limit
                texts[name] = [*text[:at], *(one.typed for one in pieces), *text[at:end]]
        return self.predicted(texts)

    def is_symbols(self, name: str) -> bool:
        """Whether one of its texts is read character by character with no spaces, as a spelling or Chinese is."""
        units = [unit for unit in self.result.units if unit.kind == name]
        is_typed = isinstance(text := self.texts[name], str) and len(text.split()) == 1
        return is_typed and len(units) > 1 and all(len(unit.label) == 1 for unit in units)

    def removal(self, changes: Mapping[str, Any]) -> tuple[list[str | None], Units, Removal]:
        """With `changes` to its arguments: its units' names, those at their baseline, and a way to remove them."""
        model = self.model.deferring_maps() if isinstance(self.model, ModuleModel) else self.model
        problem = model.problem(**{**self.arguments, **changes})
        if not changes and len(problem.units) != len(self.result.units):
            raise InputError("The input has other units than it had.")

        def without(sets: Sequence[Units]) -> list[Said | None]:
            original, *outcomes = problem.outcomes_keeping(keeping(problem, [frozenset(), *sets]))
            if original.prediction is not None:
                self._settle(original.prediction)
            return list(map(self._outcome, outcomes))

        names = [self.scoring.feature(self.result, unit) for unit in problem.units] if changes else []
        return names, units_at_baseline(problem, problem.layout), without

    def _predict(self, texts: Mapping[str, Any]) -> Any:
        arguments = {name: value for name, value in self.arguments.items() if name != "units"}  # spans would not fit
        return self.model.predict(**self.scoring.with_texts(arguments, texts))

    def _require_same(self) -> None:
        if self._original is None:
            self._settle(self._predict({}))

    def _settle(self, original: Any) -> None:
        """Take the prediction on the unchanged input, which must be the one that is stored."""
        result, stored = self.scoring.unexplained(original), self.row
        confidence = self.scoring.confidence(result)
        if self.tolerance is None:
            is_same = self.scoring.prediction(result) == stored["prediction"]
        else:
            value, had = self.scoring.chance(original, original) or 0, float(stored["prediction"])
            is_same = math.isclose(value, had, rel_tol=1e-3, abs_tol=_SAME_CONFIDENCE * self.tolerance)
        is_compared = None not in (confidence, stored["confidence"])
        if not is_same or (is_compared and not _is_as_sure(confidence, stored["confidence"])):
            raise InputError(_NOT_THE_SAME)
        self._original = original

    def _outcome(self, outcome: Outcome) -> Said:
        if outcome.prediction is None:
            return Said(outcome.text, None, not outcome.holds, None, None)
        return self._said(outcome.prediction)

    def _said(self, prediction: Any) -> Said:
        scoring, result, row = self.scoring, self.scoring.unexplained(prediction), self.row
        before, after = (scoring.chance(one, self._original) for one in (self._original, prediction))
        fall, is_right = None if before is None or after is None else before - after, None
        if self.tolerance is None:
            is_changed = not scoring.agrees(result, row["prediction"])
            if row["correct"] is not None:
                is_right = scoring.agrees(result, row["label"] or "") if is_changed else row["correct"]
        else:
            is_changed = abs(fall or 0) > self.tolerance
            with suppress(InputError):
                if row["absolute_error"] is not None:
                    is_right = scoring.mark(result, row["label"])["absolute_error"] <= self.tolerance
        return Said(scoring.prediction(result), scoring.confidence(result), is_changed, is_right, fall)


@contextmanager
def refusals() -> Iterator[list[str]]:
    """What one input can cause ends the block, and is put in the list."""
    causes: list[str] = []
    try:
        yield causes
    except STOPPING:
        raise
    except (InputError, *INPUT_FAULTS) as error:
        causes.append(str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}")


@contextmanager
def model_for(batch: Batch, model: AnyModel | None) -> Iterator[Runner]:
    """The model that made a batch: the one that is given, or that its run had, or else the one that it names."""
    manifest = batch.manifest
    if waiting := batch.waiting():
        raise InputError(
            f"{waiting:,} inputs are not explained yet. {NOT_A_SAMPLE} Run the same batch again to finish it."
        )
    chosen = model or batch.model or batch.model_source
    if chosen is None:
        raise InputError(
            f"This batch was run on an object or on code, {manifest['model']}, which it does not keep. Give it as "
            "model=, or to a command as --model."
        )
    with runner_for(chosen, None, None, "auto") as runner:
        if runner.ask(_weights_of, manifest["task"]) != manifest["weights_sha256"]:
            raise InputError(f"This batch was made with other weights ({manifest['model']}). Give that very model.")
        yield runner


def require_same_model(causes: Collection[str | None], tried: int) -> None:
    """`causes` say why rows could not be run again. They tell functions apart, which have no weights to compare."""
    if sum(cause == _NOT_THE_SAME for cause in causes) > _MOST_DIFFERING * tried:
        raise InputError(f"{_NOT_THE_SAME} Give the very model that made this batch.")


def _is_as_sure(one: Any, other: float) -> bool:
    """Rounding moves a probability less the nearer it is to 1, where very different models are close too."""
    is_near = abs(one - other) <= _SAME_CONFIDENCE
    return is_near and math.isclose(1 - one, 1 - other, rel_tol=0.5, abs_tol=_SAME_CONFIDENCE / 4)


def _weights_of(model: Model[Any, Any], task: str) -> str | None:
    return model.tasks[task].origin.versions.get("weights_sha256") if task in model.tasks else ""


def _others(seen: Seen, units: Units, idle: Units) -> list[Units]:
    """Different sets of as many other units of its text, taken name by name as a whole variable or fragment is."""
    draw, sets = random.Random(seen.key + len(units)), dict[Units, None]()
    texts = {where_in(seen.names[unit] or "") for unit in units}  # a question's few words each matter more
    groups = [own for name, own in seen.places.items() if where_in(name) in texts]
    for _ in range(2 * _CONTROLS):
        draw.shuffle(groups)
        others = [unit for group in groups for unit in group if unit not in units and unit not in idle]
        if len(others) >= len(units):
            sets[frozenset(others[: len(units)])] = None
    return list(sets)[:_CONTROLS]
