"""The `heedmap` command.

So that help is quick, a command's module is imported only when it is named, and imports torch only once there is work.
"""

import atexit
import gc
import io
import sys
import warnings
from pkgutil import resolve_name

import click

from heedmap.attribution.errors import InputError
from heedmap.attribution.version import VERSION
from heedmap.attribution.wording import printable

# Where each is defined, and its line in `heedmap --help`.
_COMMANDS = {
    "app": ("heedmap.app.cli.app:app", "Start the app."),
    "explain": ("heedmap.app.cli.explain:explain", "Explain one prediction."),
    "batch": ("heedmap.app.cli.batch:batch", "Explain every input of a data set."),
    "try-edit": ("heedmap.app.cli.batch:try_edit", "Rewrite a batch's texts, and see which predictions change."),
    "compare": ("heedmap.app.cli.batch:compare", "Compare two batches over the same inputs."),
    "evaluate": ("heedmap.app.cli.batch:evaluate", "Score a model on labelled data."),
    "train": ("heedmap.app.cli.train:train", "Train one of Heedmap's own networks."),
}
_RARELY = 200  # collections of the middle generation for each full one, where Python has 10


class _LazyGroup(click.Group):
    """Its `commands` are only names, from which click suggests one for a misspelling."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return resolve_name(_COMMANDS[cmd_name][0]) if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(
    "heedmap",
    cls=_LazyGroup,
    commands=[click.Command(name) for name in _COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(VERSION, prog_name="heedmap")
def cli() -> None:
    """See why an attention model gave its output, and test that explanation on the model."""


def main(arguments: list[str] | None = None) -> None:
    """Bad input exits 2 with one line."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a Windows code page lacks most characters
            stream.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"  # with no line of our source
    if arguments is None:  # the process is the command's own
        # Libraries make a million lasting objects, which Python would search for cycles as they come, and at exit.
        gc.set_threshold(*gc.get_threshold()[:2], _RARELY)
        atexit.register(gc.freeze)
    try:
        cli.main(arguments, "heedmap", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except (InputError, click.ClickException) as error:
        message = error.format_message() if isinstance(error, click.ClickException) else str(error)
        click.echo(f"heedmap: {printable(' '.join(message.split()))}", err=True)
        sys.exit(2)
    except click.Abort:
        sys.exit(130)
