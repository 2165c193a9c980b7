"""What a user may say about how a file is to be read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.source import require_encoding

Columns: TypeAlias = Mapping[str, str | Sequence[str] | None]

READ_ARGUMENTS = ("columns", "sheet", "encoding", "header")  # in the order that `ReadOptions.of` takes them
UNUSED = "unused"  # in `columns=`, beside the roles: the columns that do not matter


@dataclass(frozen=True)
class ReadOptions:
    """`columns=`, `sheet=`, `encoding=` and `header=` as one hashable value. `ReadOptions.of` checks them."""

    chosen: tuple[tuple[str, tuple[str, ...]], ...] = ()  # each role with its columns; none says that there is none
    sheet: str | None = None
    encoding: str | None = None
    header: bool | None = None  # whether the table has one, where that cannot be told
    unused: tuple[str, ...] = ()  # columns that do not matter, of whichever table has them

    @classmethod
    def of(
        cls,
        columns: Columns | None = None,
        sheet: str | None = None,
        encoding: str | None = None,
        header: bool | None = None,
    ) -> "ReadOptions":
        if columns is not None and not isinstance(columns, Mapping):
            raise InputError(f'columns must be a dict such as {{"ROLE": "NAME"}}, not {type(columns).__name__}.')
        if sheet is not None and not isinstance(sheet, str):
            raise InputError(f"sheet must be a sheet's name, not {sheet!r}.")
        if header is not None and not isinstance(header, bool):
            raise InputError(f"header must be True or False, not {header!r}.")
        if encoding is not None:
            require_encoding(encoding)
        chosen = {str(role): _column_names(role, names) for role, names in (columns or {}).items()}
        unused = chosen.pop(UNUSED, ())
        return cls(tuple(sorted(chosen.items())), sheet, encoding, header, unused)

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        return dict(self.chosen)

    @property
    def column_names(self) -> list[str]:
        return [name for _, names in self.chosen for name in names]

    def only(self, roles: Collection[str]) -> "ReadOptions":
        """For one of several tables that share a `columns=`."""
        return replace(self, chosen=tuple((role, names) for role, names in self.chosen if role in roles))

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments that say the same, as plain data, without those that were not given."""
        columns = {role: names[0] if len(names) == 1 else list(names) or None for role, names in self.chosen}
        columns |= {UNUSED: list(self.unused)} if self.unused else {}
        given = {"columns": columns or None, "sheet": self.sheet, "encoding": self.encoding, "header": self.header}
        return {name: value for name, value in given.items() if value is not None}


NO_OPTIONS = ReadOptions()


def _column_names(role: object, given: object) -> tuple[str, ...]:
    names: list[Any] = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f"columns[{role!r}] must be a column's name, a list of names or None, not {given!r}.")
    return tuple(name.strip() for name in names)
