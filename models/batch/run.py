"""`heedmap.batch`: streaming inputs through a model into a folder, so that a stopped run can go on where it was."""

import heapq
import itertools
import os
import random
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from heedmap.attribution import progress
from heedmap.attribution.catalogue import DEFAULT_CHECK, DEFAULT_METHOD, Checking, MethodChoice
from heedmap.attribution.errors import InputError, Question, require_choice, require_whole
from heedmap.attribution.internals.network import OVER
from heedmap.attribution.methods.layers import with_layer_named
from heedmap.attribution.version import VERSION
from heedmap.models.batch.columns import SLICES, Item, Signature
from heedmap.models.batch.folder import PATCHING, SETUP, Batch, Part, Row
from heedmap.models.batch.inputs import Inputs, read_inputs, signature_for
from heedmap.models.batch.job import ASKED, PART_STAGE, PATCHING_FIELDS, Job, bare_row, method_in
from heedmap.models.batch.labels import LABEL_NUMBERS, NUMBERINGS
from heedmap.models.batch.resume import Pending, Planner, Settings, claimed
from heedmap.models.batch.scoring import scoring_for
from heedmap.models.batch.workers import ModelName, Runner, WorkerDiedError, identity_of, runner_for
from heedmap.models.core.model import Model
from heedmap.models.data.files.reading import Columns, ReadOptions
from heedmap.models.data.files.source import Source

STAGE = "Explaining inputs"  # its total is 0 where the number of inputs is not known
_LABELS_READ_AHEAD = 100_000  # which show how a data set writes its labels
_RECORDS_HELD = 1_000  # the same, of a stream that can be read only once


def run_batch(
    model: Model[Any, Any] | ModelName,
    inputs: Inputs,
    out: str | os.PathLike[str],
    *,
    method: MethodChoice = DEFAULT_METHOD,
    check: Checking = DEFAULT_CHECK,
    heads: str = "sample",
    labels: Source | None = None,
    label_numbers: str | None = None,
    limit: int | None = None,
    sample: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    device: str = "auto",
    columns: Columns | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    patching: str | None = None,
    exact_patching: bool = False,
    **arguments: Any,
) -> Batch:
    """Explain every input of a data set into a folder, or go on with the run that stopped there.

        batch = heedmap.batch("qanet", "questions.jsonl", "run")
        wrong = batch.results().query("correct == False")

    A bad input gets a row with its `error`. A `Question` stops the run: call again with the argument that it names.

    Args:
        model: A model, or what `heedmap.load` takes. Workers need the latter.
        inputs: A file, a folder, a data frame or dicts. Its columns are arguments of `explain`, with `id` and `label`
            if it has them. Any others are kept to group by.
        out: The folder to write.
        method: As for `explain`: a name, or a Captum class with its `method_options`.
        check: As for `explain`.
        heads: Which inputs get head importance: "sample", "all" or "none".
        labels: A table of a cohort's outcomes.
        label_numbers: How numbers stand for classes, where the labels do not show it: "from_0", "from_1", "in_names"
            or "in_order".
        limit: Stop after this many inputs.
        sample: Take this many inputs at random, the same each time.
        workers: The number of processes. By default it is chosen for the model and the machine.
        scheduler: The address of a Dask cluster to join.
        device: Where a model that is given by name is loaded.
        columns: Which column of `inputs` plays a role, as in `{"passage": "Body"}`.
        sheet: The sheet of a workbook to read.
        encoding: The file's encoding, such as "cp1252".
        header: Whether a table's first row names its columns.
        patching: "heads", "mlps" or "residual". Each input is also patched from the one in its field `corrupted`,
            and the batch's `patching()` gives the mean.
        exact_patching: Really patch every part, and not only the strongest.
        **arguments: Further arguments of `explain`, for every input that does not give its own. For logs,
            `turn="all"` gives each of the assistant's messages a row.
    """
    require_choice("heads", heads, ("sample", "all", "none"))
    for name, count in (("limit", limit), ("sample", sample)):
        if count is not None:
            require_whole(name, count, 1, 10**10)
    if not isinstance(out, str | os.PathLike):
        raise InputError(f"out must be a folder's path, not {type(out).__name__}.")
    options = ReadOptions.of(columns, sheet, encoding, header)
    if patching is not None:
        require_choice("patching", patching, OVER)
        arguments[PATCHING] = {"over": patching, "exact": bool(exact_patching)}
    if isinstance(model, Model) and isinstance(arguments.get("method_options"), dict):
        arguments["method_options"] = with_layer_named(arguments["method_options"], model.network)
    recorded = dict(arguments)
    if label_numbers is not None:
        require_choice(LABEL_NUMBERS, label_numbers, NUMBERINGS)
        recorded[LABEL_NUMBERS] = label_numbers
    method_in({"method": method, "check": check, **arguments})  # a bad setting would otherwise fail every input

    with runner_for(model, workers, scheduler, device) as runner:
        start = inputs
        if isinstance(inputs, Iterator):  # a stream can be read only once
            start = list(islice(inputs, _RECORDS_HELD))
            inputs = chain(start, inputs)
        signature = signature_for(runner.ask(Signature.all_of), start, options, arguments)
        if patching:
            signature = replace(signature, fields={**signature.fields, **PATCHING_FIELDS})
        task, taken = signature.task, signature.fields
        if not signature.any_name and (unknown := [name for name in arguments if name not in taken]):
            raise InputError(f"A {task} model takes no {unknown[0]!r}. It takes: {', '.join(taken)}.")
        data = read_inputs(signature, inputs, options, labels, arguments)
        if labels is not None and not data.is_cohort:
            raise InputError("labels is for a cohort's outcomes. Give each input its own `label` instead.")

        # The reading names the slices of the first records alone, and `_noted` those of all.
        notes = [note for note in data.reading.notes if not note.startswith(SLICES)] if data.reading else []
        items = data.items if sample is None else _sampled(data.items, sample, notes)
        items = _noted(_limited(items, limit, notes), notes, labelled=labels is not None)
        paths = [name for name, field in taken.items() if field.names_file]
        settings = Settings(task, method, check, heads, dict(sorted(recorded.items())), signature.defaults, paths)
        scoring = scoring_for(task).among(_labels_in(signature, start, options, arguments), label_numbers)
        origin, setup = runner.ask(identity_of, task)
        job = Job(settings, scoring, origin.versions.get("weights_sha256"))
        about = {"task": origin.task, "model": origin.model, "weights_sha256": job.weights, "heedmap": VERSION}
        with claimed(Path(out), {**about, "source": data.name, **settings.recorded(), SETUP: setup}) as batch:
            total = min(filter(None, (data.total, limit, sample)), default=0)
            batch = _Run(batch, runner, job, total).explain(items, data.name, setup)
            return batch.updated(notes=notes, reading=data.reading and data.reading.to_dict())


def _labels_in(signature: Signature, inputs: Inputs, options: ReadOptions, shared: Mapping[str, Any]) -> Iterator[Any]:
    """The inputs are read for this only if their scoring asks."""
    for item in islice(read_inputs(signature, inputs, options, None, shared).items, _LABELS_READ_AHEAD):
        if item.label is not None:
            yield item.label


def _sampled(items: Iterable[Item], count: int, notes: list[str]) -> Iterator[Item]:
    """From all along the inputs, which are often sorted. In random order, so that a stopped run is a sample too."""
    draw, places = random.Random(0).random, itertools.count()
    drawn = heapq.nsmallest(count, ((draw(), next(places), item) for item in items))
    if (total := next(places)) > count:
        notes.append(f"These are {count:,} of the {total:,} inputs, drawn at random.")
    else:
        drawn.sort(key=lambda entry: entry[1])
    yield from (item for *_, item in drawn)


def _limited(items: Iterable[Item], limit: int | None, notes: list[str]) -> Iterator[Item]:
    remaining = iter(items)
    yield from islice(remaining, limit)
    if next(remaining, None):
        notes.append(f"These are the first {limit:,} inputs; the rest were not run.")


def _noted(items: Iterable[Item], notes: list[str], *, labelled: bool) -> Iterator[Item]:
    """A misspelt argument becomes a slice, and a misspelt id gets no label, so the user is told of both."""
    names: dict[str, None] = {}
    unlabelled = 0
    for item in items:
        unlabelled += labelled and item.label is None
        if len(names) < 20:
            names |= dict.fromkeys(item.slices)
        yield item
    if unlabelled:
        notes.append(f"The table of outcomes lacks {unlabelled:,} of the patients.")
    if names:
        notes.append(f"Kept to group by, since the model takes no such arguments: {', '.join(islice(names, 20))}.")


class _Run:
    """Explains the inputs whose results in a claimed folder are missing, damaged or out of date."""

    def __init__(self, batch: Batch, runner: Runner, job: Job, total: int) -> None:
        self.batch, self.runner, self.job, self.total = batch, runner, job, total
        self.done = self.failed = 0  # inputs, in the parts that are finished
        self.done_in_part = 0.0
        self.question: Question | None = None  # the first that an input failed with
        self._tell = progress.reporter()

    def explain(self, items: Iterable[Item], source: str, setup: str) -> Batch:
        """Stored results are trusted if the model's `setup` is the same.

        With another they are tried on the model, since most differences, as a library's new release, change nothing.
        """
        settings, is_same_setup = self.job.settings, self.batch.manifest.get(SETUP) == setup
        planner = Planner(self.batch, settings, None if is_same_setup else self._outdated)
        now = {"arguments": settings.recorded()["arguments"], "answered": planner.answered, "question": None}
        under_way: deque[tuple[Pending, Callable[[], list[Row]]]] = deque()
        explained = 0
        progress.report(STAGE, 0, self.total)
        try:
            for part in planner.parts(items):
                if isinstance(part, Part):
                    self._count(part)
                    continue
                if not explained:
                    self.batch = self.batch.updated(finished=False, **now, **{SETUP: setup if is_same_setup else None})
                explained += len(part.items)
                under_way.append((part, self.runner.start(self.job.rows, part.items)))
                while len(under_way) >= self.runner.capacity():
                    self._finish(*under_way.popleft())
            while under_way:
                self._finish(*under_way.popleft())
            if self.question and self.failed == self.done:
                raise self.question
        except Question as question:
            self.batch.updated(question=question.argument)
            raise
        if not self.done:
            raise InputError(f"{source} holds no inputs. Give one input on each line or row.")
        finished = self.batch.updated(finished=True, inputs=self.done, failed=self.failed, **now, **{SETUP: setup})
        return replace(finished, reused=self.done - explained)

    def _outdated(self, items: Mapping[int, Item], stored: Sequence[Row]) -> list[int]:
        with progress.listening(self._heard):
            return self.runner.ask(self.job.outdated, items, stored, self.batch)

    def _finish(self, part: Pending, wait: Callable[[], list[Row]]) -> None:
        """Wait for a part's new rows, and write them among those that it keeps."""
        with progress.listening(self._heard):
            try:
                rows = wait()
            except WorkerDiedError:
                rows = [self._alone(position, item) for position, item in part.items.items()]
        self.question = self.question or next((row[ASKED] for row in rows if ASKED in row), None)
        if len(rows) < len(part.row_fingerprints):
            fresh = {row["position"]: row for row in rows}
            rows = [fresh.get(row["position"], row) for row in self.batch.rows(part.first)]
        self._count(self.batch.write_part(rows, self.job.scoring.columns, part.fingerprint, part.row_fingerprints))

    def _alone(self, position: int, item: Item) -> Row:
        """For the inputs of a part whose worker died. One that kills a worker again has failed."""
        try:
            return self.runner.start(self.job.rows, {position: item})()[0]
        except WorkerDiedError:
            return bare_row(position, item, "A worker died on this input. Is it too large?")

    def _count(self, part: Part) -> None:
        self.done += part.rows
        self.failed += part.failed
        self._heard(PART_STAGE, 0, 0)

    def _heard(self, stage: str, done: float, _total: float) -> None:
        """Any report from inside a part is passed on as the whole run's, so that a listener's bar shows that."""
        if stage == PART_STAGE:
            self.done_in_part = done
        reached = self.done + self.done_in_part
        self._tell(STAGE, reached, self.total and max(self.total, reached))
