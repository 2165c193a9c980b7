"""A model's arguments as the roles of a table of inputs."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from heedmap.models.batch.records import RecordReader
from heedmap.models.data.files.contents import holds_words, is_row_number, is_saved_index
from heedmap.models.data.files.options import ReadOptions
from heedmap.models.data.files.reading import Reading, listed
from heedmap.models.data.files.roles import Role, chosen_roles
from heedmap.models.data.files.tables import Table, key_of
from heedmap.models.family import Field


def input_roles(arguments: Mapping[str, Field]) -> list[Role]:
    fields = [
        Role(name, field.aliases, fits=_fits(field), label=f"Forced {name} column" if field.holds_truth else "")
        for name, field in arguments.items()
        if name not in ("id", "label")
    ]
    return [*fields, Role("label", label="Right answer column"), Role("id")]


def main_roles(arguments: Mapping[str, Field]) -> list[Role]:
    """Those that a page offers pickers for. The rest are settings, which columns of their own names fill."""
    main = {
        *list(arguments)[:1],
        *(name for name, field in arguments.items() if field.text or field.holds_truth),
        "id",
        "label",
    }
    return [role for role in input_roles(arguments) if role.name in main]


def settle_inputs(
    table: Table, reader: RecordReader, options: ReadOptions, shared: Collection[str]
) -> tuple[dict[str, str | None], Reading]:
    """The columns that were chosen for each role, and the reading. `shared` are the arguments that all inputs get."""
    columns = chosen_roles(table, input_roles(reader.arguments), options)
    chosen = {role: columns.get(role) for role in options.columns}
    for column, role in reader.choosing(chosen).meanings(table.columns).items():
        columns.fill(role, column)
    given = {name for name in reader.arguments if columns.get(name) and name != "label"}
    if reader.open_ended:
        columns.fill("arguments", *(column for column in columns.unused if not is_spare_index(table, column)))
    elif reader.arguments and not given and not set(shared) & set(list(reader.arguments)[:1]):
        first = next(iter(reader.arguments))
        question = f"{table.name} has no column that this model takes, such as {first}. It has {listed(table.columns)}."
        raise columns.unclear(question, first, columns.candidates(first), optional=False)
    for name, field in reader.arguments.items():
        if field.required and name not in (*given, *shared) and columns.candidates(name):
            columns.require(name)
    return chosen, columns.reading(_truth_notes(columns.filled, reader.arguments))


def is_spare_index(table: Table, column: str) -> bool:
    """pandas' unnamed index is neither an argument nor something to group by."""
    return not column.isidentifier() and is_saved_index(table, column)


def _fits(field: Field) -> Callable[[Table, str], bool]:
    return holds_words if field.text or field.names_file else lambda table, column: not is_row_number(table, column)


def _truth_notes(filled: Mapping[str, Sequence[str]], arguments: Mapping[str, Field]) -> Iterator[str]:
    """An `answer` or `output` column can mean two things, so the user is told which it was taken for."""
    for name in (name for name, field in arguments.items() if field.holds_truth):
        if filled.get(name):
            yield (
                f"The column {filled[name][0]!r} was forced on the model: it is explained, and is not its prediction. "
                "If it holds the right answers, give it the role label."
            )
        elif any(key_of(column) == name for column in filled.get("label", ())):
            yield (
                f"The column {filled['label'][0]!r} was read as the right answers, and the model's own are explained. "
                f"To explain yours instead, give that column the role {name}."
            )
