"""`heedmap explain`"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from heedmap.app.cli.common import (
    DEVICE,
    EXPLAINING,
    FILE,
    PLACING,
    arguments_from,
    checking_in,
    flags_for,
    input_flags,
    model_source,
    placing_in,
    progress_bar,
    with_flags,
)
from heedmap.app.report import FIGURE_VIEWS
from heedmap.attribution.arguments import Argument
from heedmap.attribution.catalogue import Checking
from heedmap.attribution.options import Options
from heedmap.attribution.progress import TooSlowError
from heedmap.attribution.storage import existing_paths, require_safe_output
from heedmap.attribution.wording import enumerated, printable
from heedmap.models.core.registry import BUNDLED, TASKS

if TYPE_CHECKING:
    from heedmap.attribution.explanation import Explanation
    from heedmap.attribution.study import Study


_INPUT_FLAGS = input_flags()
_NAME_A_MODEL = "Each model has inputs of its own. To list them, name it: heedmap explain MODEL --help"


@with_flags(*_INPUT_FLAGS, *EXPLAINING, DEVICE, *PLACING)
@click.command(add_help_option=False)
@click.argument("model", required=False)
@click.option("--compare", is_flag=True, help="Run and rank every method.")
@click.option("--brief", is_flag=True, help="Find small sets that keep and that change the prediction.")
@click.option("--rank-heads", is_flag=True, help="Ablate each attention head in turn, and sort them in a report.")
@click.option(
    "--out", "outs", type=FILE, multiple=True, help="Write .html, .json, .csv, .svg, .png or .pdf. May be repeated."
)
@click.option(
    "--view", type=click.Choice(FIGURE_VIEWS), default="evidence", show_default=True, help="What a figure shows."
)
@click.option("--target", default=0, help="The output to draw, counted from 0, where there are several.")
@click.option(
    "--head",
    "heads",
    type=(str, int, int),
    multiple=True,
    metavar="MAPS LAYER HEAD",
    help="A head to draw, counted from 0. May be repeated.",
)
@click.option("-h", "--help", "wants_help", is_flag=True, help="Show this message, with MODEL's inputs, and exit.")
def explain(
    model: str | None,
    named_model: str | None,
    method: str,
    settings: dict[str, Any] | None,
    compare: bool,
    brief: bool,
    rank_heads: bool,
    outs: tuple[Path, ...],
    view: str,
    target: int,
    heads: tuple[tuple[str, int, int], ...],
    device: str,
    wants_help: bool,
    **given: Any,
) -> None:
    """Explain one prediction of MODEL: a bundled name, a folder, a Hugging Face id, file.py:function or a server."""
    if wants_help:
        click.echo(_help(model_source(model, named_model) if model or named_model else None))
        return
    from heedmap.app.report.files import export, suffix_for

    source, check, placing = model_source(model, named_model), checking_in(given), placing_in(given)
    arguments, notes = arguments_from(given, settings or {})
    inputs = existing_paths([*given.values(), *arguments.values()])
    for out in outs:  # refused now, and not after the work
        suffix_for(out)
        require_safe_output(out, inputs)
    try:
        with progress_bar():
            study, result = _explained(source, {"device": device, **placing}, method, arguments, check)
            result = study.compare(result) if compare else result
            result = study.brief(result) if brief else result
            result = study.rank_heads(result) if rank_heads else result
    except TooSlowError as error:
        raise TooSlowError(str(error).replace("max_hours=", "--set max_hours=")) from error
    result = replace(result, warnings=(*notes, *result.warnings))
    click.echo("\n".join([str(result), *map(printable, _further_lines(result))]))
    for out in outs:
        click.echo(f"Wrote {export(result, out, view=view, target=target, heads=heads)}")


def _help(source: str | None) -> str:
    """With that model's inputs alone. Those that have no flag, such as a module's own arguments, go by --set."""
    context = click.get_current_context()
    inputs = _inputs_of(source) if source else []
    known = {flag.name for flag in _INPUT_FLAGS}
    own = [flag for flag in flags_for(inputs) if flag.name in known]
    others = [f"--set {one.name}=VALUE: {one.meaning}" for one in inputs if one.name not in {flag.name for flag in own}]
    general = [flag for flag in explain.params if flag not in _INPUT_FLAGS or flag.name in Options.declared()]
    epilog = "\n\n".join(others) if source else _NAME_A_MODEL
    shown = click.Command("explain", params=[*own, *general], help=explain.help, epilog=epilog, add_help_option=False)
    return "\n".join(map(printable, shown.get_help(context).splitlines()))


def _inputs_of(source: str) -> list[Argument]:
    if source in BUNDLED:  # known with no wait for torch
        return list(TASKS[BUNDLED[source]].arguments.values())
    from heedmap.models.core.load import inputs_of

    return inputs_of(source)


def _explained(
    name: str, loading: dict[str, Any], method: str, arguments: dict[str, Any], check: Checking
) -> "tuple[Study, Explanation]":
    from heedmap.models.core.load import load
    from heedmap.models.core.model import split_arguments

    inputs, options = split_arguments(arguments)
    study = load(name, **loading).study(**inputs)
    return study, study.explain(method, check=check, **options)


def _further_lines(result: "Explanation") -> list[str]:
    """What only a task's view can say, such as a sentence's sources, and what the experiments found."""
    from heedmap.app.views import experiments
    from heedmap.app.views.registry import view_of

    lines = []
    for at, target in enumerate(result.targets):
        notes = view_of(result).findings(at)
        if "comparison" in result.experiments:
            notes = [*notes, experiments.comparison_sentence(result, at)]
        if notes:
            lines += ["", *[f"For {enumerated([target.label])}:"] * (len(result.targets) > 1)]
            lines += [note.text for note in notes]
    lines += result.experiments.get("not_compared", ())
    if "brief" in result.experiments:
        lines += ["", *(note.text for note in experiments.own_output_notes(result))]
        for name, title in experiments.SETS.items():
            found = result.experiments["brief"][name]
            told = f"{' | '.join(found['labels']) or 'nothing'} -> {found['prediction']}" if found else "none found"
            lines.append(f"{title}: {told}")
    return lines
