"""`heedmap.batch`: streaming inputs through a model into a folder, so that a stopped run can go on where it was.

Every input is first predicted. The inputs are then read again for each turn of explanations: the wrong rows, the unsure
ones, and the rest. So nothing is held in memory but the parts that are under way.
"""

import heapq
import itertools
import os
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from heedmap.attribution import progress
from heedmap.attribution.catalogue import DEFAULT_CHECK, DEFAULT_METHOD, Checking, MethodChoice
from heedmap.attribution.errors import InputError, Question, require_choice, require_whole
from heedmap.attribution.internals.network import OVER
from heedmap.attribution.methods.layers import with_layer_named
from heedmap.attribution.version import VERSION
from heedmap.models.batch.columns import SLICES, Item, Signature
from heedmap.models.batch.findings import store_findings
from heedmap.models.batch.folder import BULKY, MODEL_SOURCE, PATCHING, SETUP, Batch, Part, Row, is_waiting
from heedmap.models.batch.inputs import Inputs, read_inputs, signature_for
from heedmap.models.batch.job import ASKED, PART_STAGE, PATCHING_FIELDS, Job, bare_row, method_in
from heedmap.models.batch.labels import LABEL_NUMBERS, NUMBERINGS
from heedmap.models.batch.resume import Pending, Planner, Settings, claimed
from heedmap.models.batch.scoring import scoring_for
from heedmap.models.batch.workers import AnyModel, Runner, WorkerDiedError, identity_of, runner_for
from heedmap.models.core.model import Model
from heedmap.models.core.registry import BUNDLED, TASKS
from heedmap.models.core.sources import Code, Server
from heedmap.models.data.files.reading import Columns, ReadOptions
from heedmap.models.data.files.source import Source, Upload

PREDICTING, STAGE = "Predicting", "Explaining inputs"  # a total is 0 where the number of inputs is not known
_ONE_PASS = ("gradient", "gradient_x_input", "attention", "attention_rollout", "gradient_attention")
_TURN = 0.2  # the share of rows that count as unsure, and as wrong in a regression
_LABELS_READ_AHEAD = 100_000  # which show how a data set writes its labels
_RECORDS_HELD = 1_000  # the same, of a stream that can be read only once

_MakeRows = Callable[[Model[Any, Any], Mapping[int, Item]], list[Row]]


def run_batch(
    model: AnyModel,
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
    findings: bool = True,
    on_predictions: Callable[[Batch], None] | None = None,
    **arguments: Any,
) -> Batch:
    """Explain every input of a data set into a folder, or go on with the run that stopped there.

        batch = heedmap.batch("qanet", "questions.jsonl", "run")
        print(batch)  # its accuracy, and what was found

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
        findings: Whether to end by testing patterns on the model. Otherwise the batch's `findings()` does so.
        on_predictions: Called with the unfinished batch once every input has its prediction, before any is explained.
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
            inputs = chain(start, inputs) if len(start) == _RECORDS_HELD else start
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
        drawn = sample and list(_sampled(data.items, sample, notes))
        items = _noted(_limited(drawn or data.items, limit, notes), notes, labelled=labels is not None)

        def again() -> Iterable[Item]:
            return islice(drawn or read_inputs(signature, inputs, options, labels, arguments).items, limit)

        paths = [name for name, field in taken.items() if field.names_file]
        settings = Settings(task, method, check, heads, dict(sorted(recorded.items())), signature.defaults, paths)
        scoring = scoring_for(task).among(_labels_in(signature, start, options, arguments), label_numbers)
        origin, setup = runner.ask(identity_of, task)
        job = Job(settings, scoring, origin.versions.get("weights_sha256"))
        about = {"task": origin.task, "model": origin.model, "weights_sha256": job.weights, "heedmap": VERSION}
        source = {MODEL_SOURCE: _source_of(model)}  # which may have moved since a run began
        # Where an explanation costs about what a prediction does, nothing would come sooner.
        is_slow = scoring.predicts_alone and task in TASKS and bool(check or method not in _ONE_PASS)
        in_turns = is_slow and bool(drawn or isinstance(inputs, os.PathLike | Upload) or hasattr(inputs, "__getitem__"))
        with claimed(Path(out), {**about, **source, "source": data.name, **settings.recorded(), SETUP: setup}) as batch:
            run = _Run(batch, runner, job, min(filter(None, (data.total, limit, sample)), default=0))
            batch = run.explain(items, again if in_turns else None, data.name, setup, on_predictions)
            batch = batch.updated(notes=notes, reading=data.reading and data.reading.to_dict(), **source)
            if findings:
                store_findings(batch, runner)
            return replace(batch, model=model)


def _source_of(model: AnyModel) -> str | None:
    """What to load the model from later. Nothing that is stored ever names code to run, or a server."""
    source = model.source if isinstance(model, Model) else model
    if not isinstance(source, str | os.PathLike) or isinstance(source, Code | Server):
        return None
    return str(Path(source).resolve() if source not in BUNDLED and Path(source).exists() else source)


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
        self.stage, self.done, self.done_in_part = STAGE, 0, 0.0  # inputs, for the progress of that stage
        self.question: Question | None = None  # the first that an input failed with
        self._explained = 0  # by this run
        self._changes: dict[str, Any] = {}  # to the manifest, before a part is written
        self._tell = progress.reporter()

    def explain(
        self,
        items: Iterable[Item],
        again: Callable[[], Iterable[Item]] | None,
        source: str,
        setup: str,
        on_predictions: Callable[[Batch], None] | None,
    ) -> Batch:
        """With no way to read the inputs `again`, each is explained as it comes.

        Stored results are trusted if the model's `setup` is the same. With another they are tried on the model, since
        most differences, as a library's new release, change nothing.
        """
        settings, is_same_setup = self.job.settings, self.batch.manifest.get(SETUP) == setup
        planner = Planner(self.batch, settings, None if is_same_setup else self._outdated, keeps_waiting=bool(again))
        now = {"arguments": settings.recorded()["arguments"], "answered": planner.answered, "question": None}
        self._changes = {"finished": False, "inputs": None, **now, SETUP: setup if is_same_setup else None}
        try:
            self._begin(PREDICTING if again else STAGE, 0)
            self._work(self.job.predicted_rows if again else self.job.rows, planner.parts(items))
            count = self.batch.count()
            if again and (turns := _turns(self.batch)):
                self.batch, self._changes = self.batch.updated(**self._changes | {"inputs": count}), {}
                if on_predictions:
                    on_predictions(self.batch)
                self.total = count
                self._begin(STAGE, count - sum(map(len, turns)))
                for positions in turns:
                    self._work(self.job.rows, planner.waiting(again(), positions))
            failed = sum(part.failed for _, part in self.batch.sound_parts())
            if self.question and failed == count:
                raise self.question
        except Question as question:
            self.batch.updated(question=question.argument)
            raise
        if not count:
            raise InputError(f"{source} holds no inputs. Give one input on each line or row.")
        finished = self.batch.updated(finished=True, inputs=count, failed=failed, **now, **{SETUP: setup})
        return replace(finished, reused=count - self._explained)

    def _begin(self, stage: str, done: int) -> None:
        self.stage, self.done = stage, 0
        self._count(done)

    def _work(self, make: _MakeRows, parts: Iterable[Part | Pending]) -> None:
        started = ((part, self.runner.start(make, part.items)) for part in self._pending(parts))
        for part, wait in self.runner.ahead(started):
            self._finish(make, part, wait)

    def _pending(self, parts: Iterable[Part | Pending]) -> Iterator[Pending]:
        """Those that are done are only counted."""
        for part in parts:
            if isinstance(part, Part):
                self._count(part.rows)
                continue
            if self._changes:
                self.batch, self._changes = self.batch.updated(**self._changes), {}
            yield part

    def _outdated(self, items: Mapping[int, Item], stored: Sequence[Row]) -> list[int]:
        with progress.listening(self._heard):
            return self.runner.ask(self.job.outdated, items, stored, self.batch)

    def _finish(self, make: _MakeRows, part: Pending, wait: Callable[[], list[Row]]) -> None:
        """Wait for a part's new rows, and write them among those that it keeps."""
        with progress.listening(self._heard):
            try:
                rows = wait()
            except WorkerDiedError:
                rows = [self._alone(make, position, item) for position, item in part.items.items()]
        self.question = self.question or next((row[ASKED] for row in rows if ASKED in row), None)
        self._explained += sum(not is_waiting(row) for row in rows)
        fresh = {row["position"]: row for row in rows}
        if part.is_predicted:  # an input whose explanation fails keeps its prediction, so the accuracy stays true
            rows = [_filled_in(row, fresh.get(row["position"], row)) for row in self.batch.rows(part.first)]
        elif len(rows) < len(part.row_fingerprints):
            rows = [fresh.get(row["position"], row) for row in self.batch.rows(part.first)]
        self.batch.write_part(rows, self.job.scoring.columns, part.fingerprint, part.row_fingerprints)
        self._count(len(fresh if part.is_predicted else rows))

    def _alone(self, make: _MakeRows, position: int, item: Item) -> Row:
        """For the inputs of a part whose worker died. One that kills a worker again has failed."""
        try:
            return self.runner.start(make, {position: item})()[0]
        except WorkerDiedError:
            return bare_row(position, item, "A worker died on this input. Is it too large?")

    def _count(self, rows: int) -> None:
        self.done += rows
        self._heard(PART_STAGE, 0, 0)

    def _heard(self, stage: str, done: float, _total: float) -> None:
        """Any report from inside a part is passed on as the whole run's, so that a listener's bar shows that."""
        if stage == PART_STAGE:
            self.done_in_part = done
        reached = self.done + self.done_in_part
        self._tell(self.stage, reached, self.total and max(self.total, reached))


def _filled_in(predicted: Row, explained: Row) -> Row:
    return explained if explained["error"] is None else predicted | {"error": explained["error"]}


def _turns(batch: Batch) -> list[set[int]]:
    """The positions of the waiting rows: the wrong ones, the unsure, and the rest.

    Those that could not be predicted go with the first, so that a fault of theirs is soon told.
    """
    rows = batch.table(without=BULKY).to_pandas().set_index("position")
    errors = rows.get("absolute_error", pd.Series(index=rows.index)).astype(float)
    is_wrong = rows["correct"].eq(False) | rows["prediction"].isna() | (errors > errors.quantile(1 - _TURN))
    is_unsure = rows["confidence"] < rows["confidence"].quantile(_TURN)
    turns = (is_wrong, is_unsure & ~is_wrong, ~is_unsure & ~is_wrong)
    return [positions for turn in turns if (positions := set(rows.index[turn & is_waiting(rows)].tolist()))]
