"""`heedmap train risk`, and scoring for `heedmap evaluate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from heedmap.app.commands.terminal import device_option, progress_bar, settings_from
from heedmap.models.training.risk.recipe import RECIPES, recipe_named

if TYPE_CHECKING:
    from heedmap.models.tasks.risk.task import RiskTask

PHYSIONET = ("icu", "physionet2012")
STATE_FILE = "unfinished.safetensors"
_PATH = click.Path(path_type=Path)


@click.command()
@click.option("--data", type=_PATH, help="Many patients' records: a file, a folder or a tar archive.")
@click.option("--labels", type=_PATH, help="A table with the columns patient and label (0 or 1).")
@click.option("--out", type=_PATH, required=True, help="The checkpoint folder. An unfinished run there carries on.")
@click.option("--recipe", type=click.Choice(list(RECIPES)), default="icu-risk", show_default=True)
@click.option("--codes", type=click.Choice(["own", "icu"]), help="By default, icu for PhysioNet 2012, and else own.")
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="Change an option of the recipe.")
@click.option("--epochs", type=int)
@click.option("--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="For dates such as 01/02/2024.")
@click.option("--seed", type=int)
@device_option
def train(
    data: Path | None,
    labels: Path | None,
    out: Path,
    recipe: str,
    codes: str | None,
    settings: tuple[str, ...],
    date_order: str | None,
    device: str,
    **given: int | None,
) -> None:
    """Train the observation RNN to predict an outcome from timed measurements."""
    changes = settings_from(settings) | {name: value for name, value in given.items() if value is not None}
    options = recipe_named(recipe, changes)

    import torch

    from heedmap.models.data.files.places import require_data
    from heedmap.models.data.patients.cohort import iter_patients
    from heedmap.models.data.patients.variables import icu_variables
    from heedmap.models.training.risk import loop
    from heedmap.models.training.risk.data import cohort_of

    def show(scores: dict[str, float]) -> None:
        click.echo(", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in scores.items()), err=True)

    torch.set_flush_denormal(True)  # gradients that fade through shut gates would otherwise slow a CPU severalfold
    click.get_current_context().call_on_close(lambda: torch.set_flush_denormal(False))
    place = require_data(data, *PHYSIONET)
    is_icu = codes == "icu" if codes else any(place.glob("Outcomes-?.txt"))
    with progress_bar():
        records = iter_patients(place, labels, date_order)
        cohort = cohort_of(records, icu_variables() if is_icu else None, options.horizon_hours)
        click.echo(f"{len(cohort.examples):,} stays, {len(cohort.variables)} variables.", err=True)
        checkpoint = loop.train(cohort, options, device=device, state_file=out / STATE_FILE, on_epoch=show)
    checkpoint.save(out)
    (out / STATE_FILE).unlink()
    summary = {name: checkpoint.config[name] for name in ("stays", "validation")}
    click.echo(json.dumps({**summary, "left_out": cohort.left_out}, indent=2))


def evaluate(model: "RiskTask", data: Path | None, limit: int | None) -> dict[str, Any]:
    from heedmap.models.data.files.places import require_data
    from heedmap.models.data.patients.cohort import iter_patients
    from heedmap.models.training.risk import evaluation
    from heedmap.models.training.risk.data import cohort_of

    place = require_data(data, *PHYSIONET)
    cohort = cohort_of(iter_patients(place), model.variables, model.horizon_hours)
    return evaluation.evaluate(model, cohort, place, limit)
