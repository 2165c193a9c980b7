"""From a batch's explanations to findings: a claim about the model, an experiment, and a verdict.

Patterns are proposed on half of the rows. On the other half each is removed from rows that have it and, in text,
inserted into rows that do not, beside controls: as many other units, removed from the same row or put in the same
place. It is confirmed if it changes more predictions than its controls, by an exact test that allows for the number of
patterns. The shortcuts that it looks for are those of Bastings et al. 2022, "Will You Find These Shortcuts?".
"""

import json
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from heedmap.attribution import progress
from heedmap.attribution.explanation import Explanation
from heedmap.models.batch.folder import BULKY, Batch
from heedmap.models.batch.found import ALPHA, Finding, Findings, counted
from heedmap.models.batch.groups import Marked, Mask, commonest_in_errors, failing_groups, tails
from heedmap.models.batch.patterns import Level, Pattern, Seen, cased_spellings, proposed
from heedmap.models.batch.scoring import NumberScoring, Scoring, scoring_for
from heedmap.models.batch.trials import Experiment, Piece, Said, Trial, Visit, model_for, require_same_model
from heedmap.models.batch.workers import AnyModel, Runner

STAGE = "Testing patterns"
FEWEST_ROWS = 16  # different inputs
_MOST_PROPOSING, _MOST_SCREENED = 2_000, 30  # rows
_MOST_REMOVED, _MOST_REMOVED_ALONE = 60, 100  # rows in a pattern's test; the second, where nothing is inserted
_MOST_COUNTED = 300  # rows, once it is confirmed
_FEWEST_ADDED, _MOST_ADDED = 20, 40  # rows
_DONORS = 40  # rows, whose words are the controls of an insertion
_NEARLY_ALL = 0.9
_NOTICEABLE = 0.2  # of the movement that changes any prediction

_RowsByPattern = Mapping[Pattern, Sequence[int]]


def findings_of(batch: Batch, model: AnyModel | None) -> Findings:
    """Those that are stored, or else new ones."""
    if found := Findings.stored_in(batch):
        return found
    with model_for(batch, model) as runner:
        found = _searched(batch, runner, is_its_own=False)
    found.store_in(batch)
    return found


def store_findings(batch: Batch, runner: Runner) -> None:
    """At the end of a run."""
    if Findings.stored_in(batch) is None:
        _searched(batch, runner, is_its_own=True).store_in(batch)


def tolerance_of(batch: Batch, scoring: Scoring) -> float | None:
    """For a regression, which has no classes to change between: half the standard deviation of its predictions."""
    rows = batch.table(without=BULKY).to_pandas()
    if isinstance(scoring, NumberScoring) or ("value" in rows and rows["value"].notna().any()):
        return float(rows["prediction"].dropna().astype(float).std(ddof=0)) / 2
    return None


def _searched(batch: Batch, runner: Runner, *, is_its_own: bool) -> Findings:
    found = partial(Findings, content_sha256=batch.content_sha256())
    scoring, result = scoring_for(batch.manifest["task"]), batch.any_explanation()
    if not scoring.predicts_alone:
        return found(reason="A chat model's answers are checked against their own sources instead.")
    if result is None:
        return found(reason="No input has been explained.")
    level = Level.of(result, scoring, tolerance_of(batch, scoring))
    search = _Search(batch, runner, Experiment(scoring, level))
    fields: dict[str, Any] = {"nouns": level.nouns, "tolerance": level.tolerance}
    fields |= {"proposing": len(search.proposing), "held_out": len(search.held_out)}
    if len(search.proposing) + len(search.held_out) < FEWEST_ROWS:
        return found(**fields, reason=f"It takes {FEWEST_ROWS} different inputs, and a few hundred are better.")
    patterns, ranked = proposed(search.proposing_rows(), search.level)
    marked = search.marked()
    can_mark_errors = marked is not None and level.kind != "feature"  # nearly every row has every feature
    in_errors, common = commonest_in_errors(search.read(), level) if can_mark_errors else ([], 0)
    having, resting = search.rows_with([*dict.fromkeys([*patterns, *in_errors])])
    findings = search.tested(patterns, having, resting)
    causes = list(search.left_out.values())
    if not is_its_own:
        require_same_model(causes, len(search.visited))
    told = []
    if failed := batch.count() - len(search.keys):
        told.append(
            f"{counted(failed, 'row')} could not be explained, and {'are' if failed > 1 else 'is'} not counted."
        )
    if causes:
        told.append(f"{counted(len(causes), 'row')} could not be run again. {causes[0]}")
    fields["reason" if causes and not findings else "left_out"] = " ".join(told)
    if marked is not None:
        named = search.groups_by_pattern(marked, resting if level.kind == "feature" else having)
        unnamed = max(ranked + common - len(having), 0)
        groups, searched = failing_groups(marked, named, unnamed, search.level, search.read)
        fields |= {"groups": groups, "groups_searched": searched}
    return found(**fields, findings=findings, removal="" if level.retypes else result.settings.get("baseline_name", ""))


class _Search:
    """It reads the batch several times over, and keeps only a few numbers of each row."""

    def __init__(self, batch: Batch, runner: Runner, experiment: Experiment) -> None:
        self.batch, self.runner, self.experiment = batch, runner, experiment
        self.keys: dict[int, int] = {}  # by position, as the next three are
        self.is_wrong: dict[int, bool | None] = {}
        self._lengths: dict[int, int] = {}
        self._vectors: dict[int, Any] = {}
        self.visited: set[int] = set()
        self.left_out: dict[int, str] = {}  # why a row could not be run again
        self._idle: set[str] = set()  # the features that some row has at their baseline
        self._with_a_part = defaultdict[Pattern, set[int]](set)
        halves: dict[bool, dict[int, int]] = {True: {}, False: {}}  # one position for each key
        for row in batch.explained_rows(whole=False):
            progress.report(STAGE, 0, 0)
            seen, position = Seen.of(row, self.level), row["position"]
            self.keys[position], self.is_wrong[position] = seen.key, seen.is_wrong
            self._lengths[position] = len(row["units"])
            self._idle.update(row.get("at_baseline") or ())
            if row.get("representation") and seen.is_wrong is not None:
                self._vectors[position] = np.array(row["representation"], np.float32)
            halves[seen.proposes].setdefault(seen.key, position)
        self.proposing, self.held_out = (self._shuffled(halves[side].values()) for side in (True, False))

    @property
    def level(self) -> Level:
        return self.experiment.level

    def read(self, positions: Collection[int] | None = None) -> Iterator[Seen]:
        return (Seen.of(row, self.level) for row in self.batch.explained_rows(positions, whole=False))

    def marked(self) -> Marked | None:
        if not (positions := [position for position, is_wrong in self.is_wrong.items() if is_wrong is not None]):
            return None
        keys, is_wrong, lengths = (
            np.array([one[at] for at in positions]) for one in (self.keys, self.is_wrong, self._lengths)
        )
        vectors = np.stack(list(self._vectors.values())) if len(self._vectors) == len(positions) else None
        return Marked(np.array(positions), keys, is_wrong, lengths, vectors)

    def proposing_rows(self) -> list[Seen]:
        """Of very many, up to half are wrong ones. Features that have no values are measured in a few."""
        most = _MOST_SCREENED if self.level.features else _MOST_PROPOSING
        wrong = [position for position in self.proposing if self.is_wrong[position]][: most // 2]
        positions = list(dict.fromkeys([*wrong, *self.proposing]))[:most]
        rows = list(self.read(positions))
        if self.level.kind == "word" and (cased := cased_spellings(rows)):
            self.experiment = replace(self.experiment, level=replace(self.level, cased=cased))
            return list(self.read(positions))
        if not self.level.features:
            return rows
        trials = self._run({Pattern("feature", (name,)): positions for name in self.level.features}, {})
        falls = {(trial.position, trial.pattern.name): trial.said.fall or 0.0 for trial in trials}
        return [
            replace(row, sizes=[falls.get((row.position, name), 0.0) for name in self.level.features]) for row in rows
        ]

    def rows_with(self, patterns: Sequence[Pattern]) -> tuple[dict[Pattern, list[int]], dict[Pattern, list[int]]]:
        """For each pattern, the rows that have it, and those in which it is strong."""
        having, resting = ({pattern: list[int]() for pattern in patterns} for _ in range(2))
        for row in self.read():
            for pattern in (one for one in patterns if not row.places.keys().isdisjoint(one.parts)):
                self._with_a_part[pattern].add(row.position)
            for pattern in filter(row.units_of, patterns):
                having[pattern].append(row.position)
                resting[pattern] += [row.position] * (pattern.parts[0] in row.strong)
        return having, resting

    def tested(self, patterns: Sequence[Pattern], having: _RowsByPattern, resting: _RowsByPattern) -> list[Finding]:
        """The test is on held-out rows alone. The counts then take in the others, so that they are the data set's."""
        held_out, added = set(self.held_out), dict[Pattern, list[int]]()
        most_removed = _MOST_REMOVED if self.level.retypes else _MOST_REMOVED_ALONE
        removed = {one: self._shuffled(held_out.intersection(having[one]))[:most_removed] for one in patterns}
        if self.level.retypes and patterns:
            self.experiment = self._with_words(patterns, having, resting)
            most = min(max(len(held_out) // 3, _FEWEST_ADDED), _MOST_ADDED)
            added = {one: self._lacking(one, held_out)[:most] for one in patterns}
        trials = defaultdict[Pattern, list[Trial]](list)
        for trial in self._run(removed, added, has_controls=True):
            trials[trial.pattern].append(trial)
        p_values = {one: min(_p_value(trials[one]) * len(patterns), 1) for one in patterns}
        confirmed = {
            one for one in patterns if p_values[one] <= ALPHA and _beats_its_parts(trials[one], self.level.tolerance)
        }

        rest = {}
        for one in patterns:
            room = (_MOST_COUNTED if one in confirmed else most_removed) - len(removed[one])
            rest[one] = self._shuffled(set(having[one]).difference(removed[one]))[:room]
        hosts = {
            one: self._lacking(one, self.keys.keys() - set(done))[: _MOST_ADDED - len(done)]
            for one, done in added.items()
            if one in confirmed
        }
        for trial in self._run(rest, hosts):
            trials[trial.pattern].append(trial)
        findings = [
            self._finding(one, having[one], trials[one], p_values[one], one in confirmed)
            for one in patterns
            if trials[one]
        ]
        return sorted((one for one in findings if not _is_covered(one, findings)), key=_usefulness)

    def groups_by_pattern(self, rows: Marked, members: _RowsByPattern) -> dict[str, Mask]:
        """Nearly every row has every variable or feature, so there a group rests on one, or has it high or low."""
        verb, scoring = "rest on" if self.level.kind == "feature" else "have", self.experiment.scoring
        groups = {
            f"Rows that {verb} {self._written(one).title}": np.isin(rows.positions, own)
            for one, own in members.items()
            if own
        }
        if self.level.kind == "feature" and scoring.measured and members:
            saved = (json.loads(row["explanation"]) for row in self.batch.explained_rows(rows.positions.tolist()))
            numbers = np.array([[row.get(one.name, np.nan) for one in members] for row in map(scoring.measures, saved)])
            for one, column in zip(members, numbers.T, strict=True):
                opening = f"Rows whose {scoring.measured} {one.title} is {{}} or"
                groups |= tails(column, f"{opening} less", f"{opening} more")
        return groups

    def _with_words(self, patterns: Sequence[Pattern], having: _RowsByPattern, resting: _RowsByPattern) -> Experiment:
        """With each pattern as a row that rests on it writes it, and a stock of other words."""
        donors, pieces, stock = set(self.proposing[:_DONORS]), dict[Pattern, list[Piece]](), list[Piece]()
        wanted = {part for pattern in patterns for part in pattern.parts}
        examples = _by_row({one: (resting[one] or having[one])[:1] for one in patterns})
        for row in self.batch.explained_rows({*donors, *examples}):
            seen, result = Seen.of(row, self.level), Explanation.from_dict(json.loads(row["explanation"]))
            piece = partial(Piece.of, self.experiment.scoring, result)
            for one in examples[seen.position]:
                is_phrase = one.kind == "phrase"
                units = seen.units_of(one)[: len(one.parts)] if is_phrase else map(seen.strongest, one.parts)
                pieces[one] = [piece(unit, follows=is_phrase and at > 0) for at, unit in enumerate(units)]
            if seen.position in donors:
                stock += [piece(at) for at, name in enumerate(seen.names) if name and name not in wanted]
        return replace(self.experiment, pieces=pieces, stock=random.Random(0).sample(stock, min(len(stock), 1_000)))

    def _written(self, pattern: Pattern) -> Pattern:
        pieces = self.experiment.pieces.get(pattern, ()) if pattern.kind == "phrase" else ()
        return pattern._replace(gaps=tuple("" if piece.is_joined else " " for piece in pieces[1:]))

    def _run(self, removed: _RowsByPattern, added: _RowsByPattern, *, has_controls: bool = False) -> Iterator[Trial]:
        """Each row is visited once, for all that is to be tried on it."""
        removals, insertions = _by_row(removed), _by_row(added)
        positions = {*removals, *insertions}
        visits = (
            Visit(row, removals[row["position"]], insertions[row["position"]], has_controls)
            for row in self.batch.explained_rows(positions)
        )
        self.visited |= positions
        for trials, causes in self.runner.in_chunks(self.experiment.trials, visits, STAGE, len(positions)):
            self.left_out |= causes
            yield from trials

    def _finding(
        self, pattern: Pattern, rows: Sequence[int], trials: Sequence[Trial], p_value: float, confirmed: bool
    ) -> Finding:
        removed, added = ([trial for trial in trials if trial.is_added == side] for side in (False, True))
        is_marked = any(trial.said.is_right is not None for trial in removed)
        marks = [(self.is_wrong[trial.position], trial.said.is_right) for trial in removed if trial.said.is_changed]
        falls = [trial.said.fall for trial in removed if trial.said.fall is not None]
        became = Counter(trial.said.prediction for trial in added if trial.said.is_changed)
        towards = next((said for said, count in became.items() if 1 < count >= _NEARLY_ALL * became.total()), None)
        sides = {"removed": removed, "added": added}
        test = {side: _rates(some) for side, every in sides.items() if (some := [one for one in every if one.controls])}
        return Finding.model_validate(
            {
                **self._written(pattern)._asdict(),
                "rows": rows,
                "is_idle_elsewhere": pattern.name in self._idle,
                "tested": len(removed),
                "changed": {trial.position: trial.said.prediction for trial in removed if trial.said.is_changed},
                "mends": marks.count((True, True)) if is_marked else None,
                "breaks": marks.count((False, False)) if is_marked else None,
                "effect": fmean(falls) if falls else None,
                "is_of_values": self.level.tolerance is not None,
                "added": len(added),
                "others": len(self.keys) - len(rows),
                "added_flips": became.total(),
                "towards": towards,
                "test": test,
                "p_value": p_value,
                "confirmed": confirmed,
            }
        )

    def _lacking(self, pattern: Pattern, positions: Set[int]) -> list[int]:
        """The rows with no word of it, so that what is added completes nothing."""
        return self._shuffled(positions - self._with_a_part[pattern])

    def _shuffled(self, positions: Iterable[int]) -> list[int]:
        """Always in the same order, so that the patterns' samples share their rows."""
        return sorted(positions, key=lambda position: (self.keys[position], position))


def more_than_chance(trials: Iterable[tuple[bool, Sequence[bool]]]) -> float:
    """An exact permutation test's p-value, from whether the pattern and its controls changed each row's prediction.

    If the pattern were like its controls, each of a row's changes would be as likely to be any of theirs as its own.
    """
    chances, observed = np.ones(1), 0
    for own, controls in trials:
        share = (own + sum(controls)) / (1 + len(controls))
        chances, observed = np.convolve(chances, [1 - share, share]), observed + own
    return float(chances[observed:].sum())


def _p_value(trials: Sequence[Trial]) -> float:
    return more_than_chance((trial.said.is_changed, trial.controls) for trial in trials)


def _rates(trials: Sequence[Trial]) -> tuple[float, float]:
    return fmean(trial.said.is_changed for trial in trials), fmean(fmean(trial.controls) for trial in trials)


def _beats_its_parts(trials: Sequence[Trial], tolerance: float | None) -> bool:
    """Several words must mostly move the prediction over twice as far as with either end swapped for another word.

    Words that merely add up do not. Sizes tell more than changed predictions, since any word may tip an unsure row.
    """

    def moved(said: Said) -> float:
        return float(said.is_changed) if said.fall is None else abs(said.fall)

    def beats(end: int) -> bool:
        pairs = [(moved(trial.said), 2 * moved(trial.parts[end])) for trial in trials if trial.parts]
        wins = (whole > part for whole, part in pairs if max(whole, part) > _NOTICEABLE * (tolerance or 0.5))
        return more_than_chance((win, [not win]) for win in wins) <= ALPHA

    return len(trials[0].pattern.parts) == 1 or (beats(0) and beats(1))


def _is_covered(word: Finding, findings: Sequence[Finding]) -> bool:
    """Whether a word mostly acts as part of confirmed pairs or phrases, which then tell the story."""
    wholes = (one for one in findings if one.confirmed and len(one.parts) > 1 and word.parts[0] in one.parts)
    within = word.changed.keys() & {position for whole in wholes for position in whole.rows}
    return len(word.parts) == 1 and 2 * len(within) > word.flips


def _usefulness(finding: Finding) -> tuple[float, ...]:
    """For sorting. A sample of a pattern's rows stands for all of them."""
    scale = finding.count / max(finding.tested, 1)
    return not finding.confirmed, -(finding.mends or 0) * scale, -finding.flips * scale, finding.p_value


def _by_row(rows: _RowsByPattern) -> dict[int, list[Pattern]]:
    patterns = defaultdict[int, list[Pattern]](list)
    for pattern, positions in rows.items():
        for position in positions:
            patterns[position].append(pattern)
    return patterns
