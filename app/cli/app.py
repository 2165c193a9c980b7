"""`heedmap app`"""

import os
import runpy
import sys
from pathlib import Path
from typing import Any

import click

from heedmap.app import serving
from heedmap.app.cli.common import PLACING, named_values, placing_in, progress_bar, with_flags
from heedmap.attribution.errors import InputError
from heedmap.models.core.registry import BUNDLED
from heedmap.models.core.sources import Code, source_named


@with_flags(*PLACING)
@click.command()
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="NAME=SOURCE",
    help="Add a model to the pickers: a folder, a Hugging Face id, file.py:function, which returns a wrapped model, "
    "or a server, as URL,model=...,tokenizer=...,screen=...",
)
@click.option("--port", type=click.IntRange(1, 65535), help="By default 8501, or the next that is free.")
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback implies --shared.")
@click.option("--shared", is_flag=True, help="Offer only bundled and listed models, and take no paths from visitors.")
@click.option("--headless", is_flag=True, help="Do not open a browser.")
def app(models: tuple[str, ...], port: int | None, host: str, shared: bool, headless: bool, **flags: Any) -> None:
    """Start the app."""
    if (placing := placing_in(flags)) and not models:
        raise InputError("--bits and --device-map are for the models that --model names. Name one.")
    if any("://" in model.partition("=")[0] for model in models):  # which is not quoted, since it may hold a secret
        raise InputError("Give the server a name, as in --model NAME=http://127.0.0.1:8000/v1.")
    listed = {name: _listed(name, source, placing) for name, source in named_values(models, "--model").items()}
    options = [f"--server.address={host}", f"--browser.serverAddress={host}", "--browser.gatherUsageStats=false"]
    if port:
        options.append(f"--server.port={port}")
    if headless:
        options.append("--server.headless=true")
    os.environ.update(serving.environment(listed, shared=shared))
    # In this process, so that Ctrl-C and the exit status reach the server on every system.
    sys.argv = ["streamlit", "run", str(Path(__file__).resolve().parents[1] / "main.py"), *options]
    runpy.run_module("heedmap.app.workbench.launch", run_name="__main__")


def _listed(name: str, source: str, placing: dict[str, Any]) -> serving.Listed:
    """Loaded once now, so that a model that cannot be used is refused here and not in front of a visitor."""
    from heedmap.models.core.load import load

    if name in BUNDLED:
        raise InputError(f"{name} is a bundled model's name. Choose another for --model.")
    source = source_named(source, name)
    with progress_bar():
        # The pages get this very copy of a model in code, so it stays on the device that its function chose.
        model = load(source, "auto" if placing or isinstance(source, Code) else "cpu", **placing)
    return serving.Listed(source, [*model.tasks][-1], placing)
