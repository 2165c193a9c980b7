"""The `heedmap` command."""

import copy
import io
import sys
import warnings
from importlib import import_module
from typing import Any

import click

from heedmap.attribution.errors import InputError
from heedmap.attribution.version import VERSION
from heedmap.attribution.wording import printable
from heedmap.models.families import FAMILIES

COMMANDS = "heedmap.app.commands"
TRAINABLE = [name for name, family in FAMILIES.items() if family.trainable]


class LazyGroup(click.Group):
    """Imports a subcommand's module only when it is run or listed. `homes` maps its name to (module, attribute)."""

    def __init__(self, name: str, homes: dict[str, tuple[str, str]], help: str) -> None:
        super().__init__(name, help=help, context_settings={"help_option_names": ["-h", "--help"]})
        self.homes = homes

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.homes, *self.commands]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.homes:
            return super().get_command(ctx, cmd_name)
        module, attribute = self.homes[cmd_name]
        command: click.Command = getattr(import_module(f"{COMMANDS}.{module}"), attribute)
        return command


class TrainGroup(LazyGroup):
    """Gives every training command `--overwrite`, without which it replaces no finished model."""

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if (command := super().get_command(ctx, cmd_name)) is None or (train := command.callback) is None:
            return None

        def guarded(*, overwrite: bool, **flags: Any) -> None:
            from heedmap.models.training.resuming import require_no_finished_model

            if not overwrite:
                inputs = [value for name, value in flags.items() if name != "out"]
                require_no_finished_model(flags["out"], cmd_name, inputs)
            train(**flags)

        flag = click.Option(["--overwrite"], is_flag=True, help="Replace the finished model that --out holds.")
        command = copy.copy(command)
        command.params, command.callback = [*command.params, flag], guarded
        return command


cli = LazyGroup(
    "heedmap",
    {name: (name, name) for name in ("app", "explain", "batch", "compare", "evaluate")},
    "See why an attention model gave its output, and test that explanation on the model.",
)
click.version_option(VERSION, prog_name="heedmap")(cli)
cli.add_command(
    TrainGroup(
        "train",
        {task: (task, "train") for task in (*TRAINABLE, "embeddings")},
        "Train a model and save it as a checkpoint folder.",
    )
)


def main(arguments: list[str] | None = None) -> None:
    """Bad input exits 2 with one line."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a Windows code page lacks most characters
            stream.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"  # with no line of our source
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


if __name__ == "__main__":
    main()
