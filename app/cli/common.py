"""What the commands share: flags that are made from declared arguments, and what is told on standard error."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from heedmap.attribution import progress
from heedmap.attribution.arguments import Argument
from heedmap.attribution.catalogue import DEFAULT_CHECK, DEFAULT_METHOD, METHODS, Checking
from heedmap.attribution.errors import InputError
from heedmap.attribution.options import Options
from heedmap.attribution.progress import Pace, duration
from heedmap.attribution.wording import printable
from heedmap.models.core.registry import TASKS
from heedmap.models.core.sources import source_named
from heedmap.models.data.conversations import read_log, require_total
from heedmap.models.data.files.reading import READ_ARGUMENTS, Reading, ReadOptions, listed
from heedmap.models.data.files.source import parse_json

PATH = click.Path(path_type=Path)
FILE = click.Path(dir_okay=False, path_type=Path)
DOCUMENT = "_file"  # ends the name of the flag that reads a text from a document
_SLOW_SECONDS = 30


def flags_for(arguments: Iterable[Argument]) -> list[click.Option]:
    """The value of each is None unless it is given. A list of anything but texts has no flag, and goes by --set."""
    flags = []
    for argument in arguments:
        flag = "--" + (argument.flag or argument.name).replace("_", "-")
        names, told = [flag, argument.name], argument.meaning
        if gather := _gatherer(argument):
            shape = None if argument.lists_texts else "SI|US|VARIABLE=UNIT" if gather is _units else "NAME=VALUE"
            told += " May be repeated."
            flags.append(click.Option(names, multiple=True, metavar=shape, callback=gather, help=told))
        elif argument.type is bool:
            flags.append(click.Option([f"{flag}/--no-{flag[2:]}", argument.name], default=None, help=told))
        elif argument.type is not list:
            flags.append(click.Option(names, type=argument.type, help=told))
        if argument.document:
            told = f"Read {flag} from a file: {'text, Markdown, HTML, PDF or Word' if argument.text else 'JSON'}."
            told += " May be repeated." if argument.lists_texts else ""
            flags.append(click.Option([f"{flag}-file", argument.name + DOCUMENT], type=FILE, multiple=True, help=told))
    return flags


def input_flags() -> list[click.Option]:
    """Those of every task, since flags are parsed before the model is known. Of two with one name, the wider serves."""
    arguments = [argument for task in TASKS.values() for argument in task.arguments.values()]
    widest = {one.name: one for one in sorted(arguments, key=lambda one: (one.document, one.lists_texts))}
    return flags_for([*widest.values(), *Options.declared().values()])


def with_flags(*flags: click.Parameter) -> Callable[[click.Command], click.Command]:
    """A decorator, above `click.command`, that adds these after the command's own."""

    def add(command: click.Command) -> click.Command:
        command.params += flags
        return command

    return add


def arguments_from(given: Mapping[str, Any], settings: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The flags that were given and the values of `--set`, with any documents read; and what those left out."""
    documents = {
        name.removesuffix(DOCUMENT): paths for name, paths in given.items() if paths and isinstance(paths, tuple)
    }
    arguments = {name: value for name, value in given.items() if not isinstance(value, tuple | None)} | dict(settings)
    notes: list[str] = []
    for name, paths in documents.items():
        from heedmap.models.data.documents import read_document

        if name in arguments:
            raise InputError(f"Give --{name} or --{name}-file, not both.")
        encoding = arguments.pop("encoding", None)
        if not any(name == text.name for task in TASKS.values() for text in task.texts):
            if len(paths) > 1:
                raise InputError(f"Give one --{name}-file. For many inputs, use heedmap batch.")
            arguments[name] = read_log(paths[0], encoding)
            continue
        read = []
        for path in paths:
            read.append(read_document(path, encoding))
            require_total(sum(len(document.text) for document in read))
        titled = [{"title": path.name, "text": document.text} for path, document in zip(paths, read, strict=True)]
        arguments[name] = titled if len(read) > 1 else read[0].text
        notes += [note for document in read for note in document.notes]
    return arguments, notes


def named_values(pairs: Sequence[str], flag: str) -> dict[str, str]:
    if bad := [pair for pair in pairs if not all(pair.partition("="))]:
        raise InputError(f"{flag} takes NAME=VALUE, not {bad[0]!r}.")
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs)}


def columns_from(pairs: Sequence[str], flag: str = "--column") -> dict[str, list[str] | None] | None:
    columns: dict[str, list[str]] = {}
    for pair in pairs:
        role, equals, name = pair.partition("=")
        if not (role and equals):
            raise InputError(f"{flag} takes NAME=VALUE, not {pair!r}.")
        names = columns.setdefault(role.strip(), [])
        if name.casefold() not in ("", "none"):
            names.append(name)
    return {role: names or None for role, names in columns.items()} or None


def _gatherer(argument: Argument) -> Callable[..., Any] | None:
    """For a flag that may be repeated, the callback that makes one value of all that was given."""
    by_name = {"value_units": _units, "method_options": _keywords, "template": _template}
    return _texts if argument.lists_texts else by_name.get(argument.name, _mapping if argument.type is dict else None)


def _texts(context: click.Context, flag: click.Parameter, texts: Sequence[str]) -> Any:
    return list(texts) if len(texts) > 1 else next(iter(texts), None)


def _mapping(context: click.Context, flag: click.Parameter, pairs: Sequence[str]) -> Any:
    """A name that is repeated has a list, and one that is given as None has None."""
    names = columns_from(pairs, flag.opts[0]) or {}
    return {name: values[0] if values and len(values) == 1 else values for name, values in names.items()} or None


def _units(context: click.Context, flag: click.Parameter, pairs: Sequence[str]) -> Any:
    """The name of a system of units, or a unit for each variable."""
    return pairs[0] if len(pairs) == 1 and "=" not in pairs[0] else _mapping(context, flag, pairs)


def _parsed(value: str) -> Any:
    """JSON where it can be (3, true, [4, 9]), and otherwise text."""
    try:
        return json.loads(value)
    except ValueError:
        return value


def _keywords(context: click.Context, flag: click.Parameter, pairs: Sequence[str]) -> Any:
    return {name.replace("-", "_"): _parsed(value) for name, value in named_values(pairs, flag.opts[0]).items()} or None


def _template(context: click.Context, flag: click.Parameter, pairs: Sequence[str]) -> Any:
    """One JSON object, or keywords. To a template, the text "False" would count as true."""
    if len(pairs) == 1 and pairs[0].lstrip().startswith("{"):
        return parse_json(pairs[0], flag.opts[0])
    return _keywords(context, flag, [re.sub(r"=(True|False)$", lambda truth: truth[0].lower(), one) for one in pairs])


# Flags that several commands have, each group with the function that reads its values.

DEVICE = click.Option(["--device"], default="auto", show_default=True, help="auto, cpu, cuda, cuda:N or mps.")
PLACING = [
    click.Option(
        ["--bits"], type=click.Choice([4, 8]), help="Quantise a Hugging Face model's weights as they are read."
    ),
    click.Option(
        ["--device-map"],
        callback=lambda _context, _flag, value: value and _parsed(value),
        help="Spread a Hugging Face model over the GPUs, memory and the disk: auto, or a dict in JSON.",
    ),
]


def placing_in(flags: dict[str, Any]) -> dict[str, Any]:
    """Take the values of `PLACING` that were given out of a command's flags, as keywords of `load`."""
    return {name: value for name in ("bits", "device_map") if (value := flags.pop(name)) is not None}


LABELS = click.Option(["--labels"], type=PATH, help="For a cohort: a table of patients and outcomes.")
_OF_A_RECORD = TASKS["risk"].arguments
COHORT = [LABELS, *flags_for(_OF_A_RECORD[name] for name in ("codes", "value_units", "partial_bundle", "date_order"))]

READING = flags_for(_OF_A_RECORD[name] for name in ("columns", "sheet", "encoding"))
HEADER = click.Option(["--header/--no-header"], default=None, help="Whether a table's first row names its columns.")


def read_options_in(flags: dict[str, Any]) -> ReadOptions:
    """Take the values of `READING` and `HEADER` out of a command's flags."""
    return ReadOptions.of(*(flags.pop(name, None) for name in READ_ARGUMENTS))


EXPLAINING = [
    click.Option(
        ["--model", "named_model"],
        metavar="NAME=SOURCE",
        help="In place of MODEL, as for heedmap app. file.py:function runs a function that returns a wrapped model.",
    ),
    click.Option(["--method"], type=click.Choice(list(METHODS)), default=DEFAULT_METHOD, show_default=True),
    click.Option(["--check/--no-check"], default=None, help="Run every check, which takes much longer; or none."),
    click.Option(["--quick-check"], is_flag=True, help="Test it for the verdict alone. This is the default."),
    click.Option(
        ["--set", "settings"], multiple=True, metavar="NAME=VALUE", callback=_keywords, help="Any other argument."
    ),
]


def checking_in(flags: dict[str, Any]) -> Checking:
    """Take `check`, as the library has it, out of a command's flags."""
    check: bool | None = flags.pop("check")
    if flags.pop("quick_check") and check is False:
        raise InputError("Give --quick-check or --no-check, not both.")
    return DEFAULT_CHECK if check is None else check


def model_source(argument: str | None, option: str | None) -> str:
    """From MODEL or `--model`. Both may be given if MODEL is the option's NAME."""
    if option is None:
        if argument is None:
            raise InputError("Name a model, as MODEL or with --model NAME=file.py:function.")
        return source_named(argument)
    name, _, source = option.partition("=") if "=" in option.partition("://")[0] else ("", "", option)
    if argument not in (None, name):
        raise InputError(f"Both {argument} and --model name a model. Give only one of them.")
    return source_named(source, name)


# These go to standard error, so that a command's result stays alone on standard output.


def tell_reading(reading: Reading) -> None:
    if roles := [f"{role} is {listed(columns)}" for role, columns in reading.roles.items()]:
        click.echo(printable(f"In {reading.file}, {' and '.join(roles)}."), err=True)
    for remark in reading.remarks:
        click.echo(printable(remark), err=True)


@contextmanager
def progress_bar() -> Iterator[None]:
    """A bar in a terminal, and elsewhere one line for each slow stage."""
    pace, told = Pace(), set()
    with tqdm(disable=None, leave=False, delay=0.5, bar_format="{desc} {percentage:3.0f}%|{bar}| {elapsed}") as bar:

        def show(stage: str, done: float, total: float) -> None:
            if not bar.disable:
                bar.set_description_str(pace.described(stage, done, total), refresh=False)
                bar.total, bar.n = max(total, done, 1), done
                bar.update(0)
            elif stage not in told and (left := pace.seconds_left(stage, done, total) or 0) > _SLOW_SECONDS:
                told.add(stage)
                click.echo(f"{stage} will take {duration(left)}.", err=True)

        with progress.listening(show):
            yield
