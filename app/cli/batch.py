"""The commands on a data set: `heedmap batch`, `heedmap try-edit`, `heedmap compare` and `heedmap evaluate`."""

import inspect
import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from tqdm import tqdm

from heedmap.app.cli.common import (
    COHORT,
    DEVICE,
    DOCUMENT,
    EXPLAINING,
    HEADER,
    LABELS,
    PATH,
    PLACING,
    READING,
    arguments_from,
    checking_in,
    flags_for,
    input_flags,
    model_source,
    placing_in,
    progress_bar,
    read_options_in,
    tell_reading,
    with_flags,
)
from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.attribution.storage import existing_paths, require_safe_output, write_atomically
from heedmap.attribution.wording import enumerated, printable
from heedmap.models.core.registry import TASKS

if TYPE_CHECKING:
    from heedmap.models.batch.folder import Batch

_MOST_TOLD = 10  # rows
_SHARING = "The flags of heedmap explain MODEL --help, such as --baseline or --value-units, hold for every input."


def _turn(context: click.Context, flag: click.Parameter, turn: str | None) -> int | str | None:
    try:
        return turn if turn is None or turn == "all" else int(turn)
    except ValueError:
        raise InputError(f"--turn takes a number, such as 2 or -1, or all, and not {turn!r}.") from None


def _log_flags() -> list[click.Option]:
    """Those that a run over a chat model's logs often needs."""
    told = "For logs: explain this one of the assistant's messages (-1 is its last), or all, each in a row of its own."
    flags = flags_for(TASKS["chat"].arguments[name] for name in ("tools", "template", "support", "max_tokens"))
    return [click.Option(["--turn"], metavar="N|all", callback=_turn, help=told), *flags]


def _shared_flags() -> list[click.Option]:
    """Those of `explain` that give a value. Help leaves out all but the logs', since most are for other models."""
    own = {flag.name for flag in (*READING, HEADER, *_LOG_FLAGS)}
    flags = [flag for flag in input_flags() if flag.name not in own and not str(flag.name).endswith(DOCUMENT)]
    for flag in flags:
        flag.hidden = True
    return [*_LOG_FLAGS, *flags]


_LOG_FLAGS = _log_flags()
_SHARED_FLAGS = _shared_flags()


@with_flags(*EXPLAINING, *READING, HEADER, LABELS, DEVICE, *PLACING, *_SHARED_FLAGS)
@click.command(epilog=_SHARING)
@click.argument("named", nargs=-1, required=True, metavar="[MODEL] INPUTS")
@click.option("--out", required=True, type=PATH, help="The folder to write, or to resume.")
@click.option("--report", type=PATH, help="Also write a summary to this HTML file.")
@click.option("--heads", default="sample", show_default=True, help="Inputs given head importance: sample, all, none.")
@click.option("--patching", metavar="heads|mlps|residual", help="Also patch each input from its `corrupted` one.")
@click.option("--exact-patching", is_flag=True, help="Really patch every part, and not only the strongest.")
@click.option("--findings/--no-findings", default=True, help="Whether to end by testing patterns on the model.")
@click.option("--label-numbers", metavar="from_0|from_1|in_names|in_order", help="How numbers stand for classes.")
@click.option("--limit", type=int, help="Stop after this many inputs.")
@click.option("--sample", type=int, help="Run this many inputs, drawn at random from all of them.")
@click.option("--workers", type=int, help="Processes to explain in. By default a long run uses every core.")
@click.option("--scheduler", metavar="ADDRESS", help="Join the Dask cluster at this address.")
def batch(named: tuple[str, ...], named_model: str | None, out: Path, report: Path | None, **flags: Any) -> None:
    """Explain every input of a JSON Lines file, a table, a chat model's log, a SQuAD file or a cohort."""
    from heedmap.app.views.dataset import summary_report
    from heedmap.models.batch.findings import STAGE as TESTING
    from heedmap.models.batch.folder import MANIFEST
    from heedmap.models.batch.resume import OtherSettings
    from heedmap.models.batch.run import PREDICTING, STAGE, run_batch
    from heedmap.models.batch.summary import Summary
    from heedmap.models.core.load import load

    if len(named) > 2 or (len(named) == 1 and named_model is None):
        raise click.UsageError("Give MODEL and INPUTS, or --model and INPUTS.")
    model, inputs = model_source(named[0] if len(named) == 2 else None, named_model), Path(named[-1])
    given = {str(flag.name): flags.pop(str(flag.name)) for flag in _SHARED_FLAGS}
    arguments, _ = arguments_from(given, flags.pop("settings") or {})
    flags["check"] = checking_in(flags)
    if own := [name for name in arguments if name in (*flags, "model", "inputs", "out", "on_predictions")]:
        raise InputError(f"--set cannot give {own[0]!r}, which is the command's own. See heedmap batch --help.")
    if report:
        _require_safe_report(report, [inputs, out, out / MANIFEST, *existing_paths([flags["labels"]])])
    placing = placing_in(flags)
    if placing and (flags["scheduler"] or (flags["workers"] or 1) > 1):
        raise InputError("Workers take no --bits or --device-map. Name a function that loads the model so, in --model.")
    try:
        with _counting_bar(PREDICTING, STAGE, TESTING):
            loaded = load(model, flags["device"], **placing) if placing else model
            done = run_batch(loaded, inputs, out, on_predictions=_tell_predictions, **flags, **arguments)
    except OtherSettings as other:
        raise InputError(other.told(_as_flag, " ")) from None
    except KeyboardInterrupt:
        if (out / MANIFEST).is_file():
            click.echo(
                printable(f"Stopped. What is done is in {out}, and the same command goes on from there."), err=True
            )
        raise
    _tell_outcome(done)
    if report:
        write_atomically(report, summary_report(Summary.of(done)).encode())


def _require_safe_report(report: Path, inputs: list[Path]) -> None:
    """Any row may name a file, and rows are read only as they are run, so a report replaces nothing but a web page."""
    require_safe_output(report, inputs)
    if report.is_file() and report.suffix.lower() not in (".html", ".htm"):
        with report.open("rb") as file:
            if not b"<!doctype html".startswith(file.read(14).lower()):
                raise InputError(f"The report would replace {report}, which is not a report. Choose another name.")


@contextmanager
def _counting_bar(*counted: str) -> Iterator[None]:
    """One for each of these stages. It waits for the first finished input, so that a refusal stays one line."""
    bar = None

    def show(stage: str, done: float, total: float) -> None:
        nonlocal bar
        if stage in counted and done:
            if bar is not None and (stage != bar.desc or done < bar.n):
                bar.close()
                bar = None
            if bar is None:
                # Rows differ in cost, and after quick ones tqdm would by default wait for as many slow ones.
                bar = tqdm(desc=stage, total=total or None, initial=done, miniters=0, unit=" inputs", leave=False)
            is_last = bar.n < done == total
            bar.update(done - bar.n)
            if is_last:  # it stays in view until the next stage has a count, so it must not be skipped as too soon
                bar.refresh()

    try:
        with progress.listening(show):
            yield
    finally:
        if bar is not None:
            bar.close()


def _as_flag(name: str, value: Any) -> str:
    if name == "check":
        return {True: "--check", False: "--no-check", "quick": "--quick-check"}[value]
    flag = next((option.opts[0] for option in batch.params if option.name == name), None)
    if flag and isinstance(value, str):
        return f"{flag} {shlex.quote(value)}"
    return f"--set {shlex.quote(f'{name}={value if isinstance(value, str) else json.dumps(value)}')}"


def _tell_predictions(predicted: "Batch") -> None:
    from heedmap.models.batch.folder import BULKY
    from heedmap.models.batch.summary import accuracy_of

    if accuracy := accuracy_of(predicted):
        rows = predicted.table(without=set(BULKY) - {"id"}).to_pandas()
        wrong = rows["id"][rows["correct"].eq(False)].tolist()
        first = f" Explaining those first: {enumerated(wrong, most=_MOST_TOLD)}." if wrong else ""
        tqdm.write(printable(accuracy + first), file=sys.stderr)


def _tell_outcome(done: "Batch") -> None:
    """Raises InputError if every input failed."""
    from heedmap.app.views.dataset import tally_lines, warning_lines
    from heedmap.models.batch.summary import accuracy_of, found_lines, tallies_in

    count, failed = done.manifest["inputs"], done.manifest["failed"]
    click.echo(f"Explained {count - failed:,} of {count:,} inputs. The table is in {done.folder / 'results'}.")
    if verdicts := done.verdicts():
        click.echo(f"Verdicts: {', '.join(f'{number:,} {verdict}' for verdict, number in verdicts.items())}.")
    for line in tally_lines(tallies_in(done)):
        click.echo(line)
    if done.reused:
        click.echo(f"{done.reused:,} were already there and unchanged, and {count - done.reused:,} were run.")
    for note in done.manifest["notes"]:
        click.echo(printable(note))
    for line in warning_lines(done.warnings):
        click.echo(f"Caution: {printable(line)}", err=True)
    if failed:
        first = done.first_failure()
        message = f"{failed:,} failed; see the `error` column. The first, {first['id']!r}: {first['error']}"
        if failed == count:
            raise InputError(message)
        click.echo(printable(message))
    for line in filter(None, [accuracy_of(done), *found_lines(done)]):
        click.echo(printable(line))


@click.command("try-edit")
@click.argument("folder", type=PATH)
@click.argument("old")
@click.argument("new")
@click.option("--within", metavar="NAME", help="The one text to rewrite, such as question.")
@click.option("--model", "named_model", help="The batch's model, if it was code or has moved.")
@click.option("--out", type=PATH, help="Write every row that the edit applies to, as CSV.")
def try_edit(folder: Path, old: str, new: str, within: str | None, named_model: str | None, out: Path | None) -> None:
    """Put NEW in place of the words OLD in every text of a batch, and predict each again.

    With "" as OLD, NEW is added at the end, and with ^ at the start. With "" as NEW, OLD is deleted.
    """
    from heedmap.app.views.dataset import csv_of
    from heedmap.app.views.findings import edit_listing, edit_verdict
    from heedmap.models.batch.folder import Batch

    done = Batch.open(folder)
    if out:
        done.require_safe_output(out)
    with progress_bar():
        tried = done.try_edit(old, new, within=within, model=named_model and model_source(None, named_model))
    lines, changed = [edit_verdict(tried)], edit_listing(tried)
    for _, row in changed.head(_MOST_TOLD).iterrows():
        lines += ["", f"{row['Id']}: {row['Before']} → {row['After']}", f"  - {row['Text']}", f"  + {row['Edited']}"]
    lines += ["", f"And {len(changed) - _MOST_TOLD:,} more, which --out writes."] * (
        len(changed) > _MOST_TOLD and not out
    )
    click.echo("\n".join(map(printable, lines)))
    if out:
        write_atomically(out, csv_of(tried))
        click.echo(f"Wrote {out}")


@click.command()
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@click.option("--out", "outs", type=PATH, multiple=True, help="Write a report (.html) or every input (.csv).")
def compare(a: Path, b: Path, outs: tuple[Path, ...]) -> None:
    """Compare two folders that heedmap batch wrote for the same inputs."""
    from heedmap.app.views import comparison as view
    from heedmap.models.batch.compare import compare as compare_runs

    writers = {".html": lambda runs: view.comparison_report(runs).encode(), ".csv": view.listing_csv}
    for out in outs:
        if out.suffix.lower() not in writers:
            raise InputError(f"Cannot tell a format from {out.name!r}. End the name in {' or '.join(writers)}.")
        require_safe_output(out)
    with progress_bar():
        comparison = compare_runs(a, b)
    click.echo("\n".join(map(printable, view.comparison_text(comparison))))
    for out in outs:
        write_atomically(out, writers[out.suffix.lower()](comparison))
        click.echo(f"Wrote {out}")


@with_flags(*READING, HEADER, *COHORT, *_LOG_FLAGS, DEVICE, *PLACING)
@click.command()
@click.argument("model")
@click.option("--data", type=click.Path(), help="By default, the task's test set under HEEDMAP_DATA.")
@click.option("--limit", type=click.IntRange(min=1), help="Score only this many examples.")
@click.option("--directed/--no-directed", default=None, help="Whether a graph's edges run one way.")
def evaluate(model: str, data: str | None, limit: int | None, device: str, **flags: Any) -> None:
    """Score MODEL on labelled data, and print the scores as JSON."""
    from heedmap.models.core.load import load
    from heedmap.models.evaluation.evaluate import EVALUATIONS, LabelledData, task_to_score

    labelled = LabelledData(data, limit, read_options_in(flags), tell_reading)
    placing = placing_in(flags)
    given, _ = arguments_from(flags, {})
    with progress_bar():
        task = task_to_score(load(model_source(model, None), device, **placing), labelled)
        scores_of = EVALUATIONS[task.task]
        if foreign := given.keys() - inspect.signature(scores_of).parameters.keys():
            flag = next(one.opts[0] for one in evaluate.params if one.name in foreign)
            raise InputError(f"{flag} is not for a {task.task} model. Leave it out.")
        scores = scores_of(task, labelled, **given)
    click.echo(json.dumps(scores, indent=2))
