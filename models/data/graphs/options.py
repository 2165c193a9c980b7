"""What a user says about how a graph's files are to be read, and what a model remembers of that."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.options import NO_OPTIONS, Columns, ReadOptions
from heedmap.models.data.files.roles import require_roles
from heedmap.models.data.files.tables import Table, key_of

Sheets: TypeAlias = str | Sequence[str]

# No role belongs to both tables, so one `columns=` serves the two.
NODE_ROLE_NAMES = ("id", "label", "title", "split", "features")
EDGE_ROLE_NAMES = ("source", "target")
LINKED = "linked"  # the edge table's column in which 0 means that a row is no edge


@dataclass(frozen=True)
class GraphOptions:
    """Hashable. Make it with `GraphOptions.of`, which checks the arguments."""

    directed: bool | None = None
    label: str | None = None  # unlike the role in `columns=`, it may be absent: the nodes then have no labels
    sheets: tuple[str, ...] = ()
    given: ReadOptions = NO_OPTIONS  # the columns and the encoding
    remembered: ReadOptions = NO_OPTIONS  # the columns of a model's training, which count where a table has them
    model_features: frozenset[str] = frozenset()  # keys of the columns that a model needs, whatever they look like
    model_categories: frozenset[str] = frozenset()  # those of them that it takes as categories

    @classmethod
    def of(
        cls,
        directed: bool | None = None,
        label: str | None = None,
        columns: Columns | None = None,
        sheet: Sheets | None = None,
        encoding: str | None = None,
    ) -> "GraphOptions":
        if not isinstance(directed, bool | None):
            raise InputError(f"directed must be true or false, not {directed!r}.")
        sheets = tuple(sheet) if isinstance(sheet, list | tuple) else () if sheet is None else (sheet,)
        if len(sheets) > 2 or not all(isinstance(title, str) for title in sheets):
            raise InputError(f"sheet must be a sheet's name, or the names of the node and edge sheets, not {sheet!r}.")
        given = ReadOptions.of(columns, encoding=encoding)
        require_roles(given, (*NODE_ROLE_NAMES, *EDGE_ROLE_NAMES, LINKED))
        if label is not None and given.columns.get("label", (label,)) != (label,):
            raise InputError("label and columns name different label columns. Give one of them.")
        return cls(directed, label, tuple(map(str, sheets)), given)

    def for_model(self, config: Mapping[str, Any]) -> "GraphOptions":
        """With a checkpoint's direction and columns wherever the user has said nothing."""
        saved = config.get("reading") or {}
        features = [name.partition("=") for name in config.get("feature_names") or ()]
        return replace(
            self,
            directed=saved.get("directed") if self.directed is None else self.directed,
            label=self.label or saved.get("label"),
            remembered=ReadOptions.of(saved.get("columns")),
            model_features=frozenset(key_of(column) for column, _, _ in features),
            model_categories=frozenset(key_of(column) for column, _, category in features if category),
        )

    def for_table(self, table: Table, roles: Collection[str]) -> ReadOptions:
        """The columns of `roles`: those that were given, and the remembered ones that `table` has to spare."""
        given = self.given.only(roles)
        taken = {table.find(name) for name in given.column_names}
        remembered = {
            role: names
            for role, names in self.remembered.only(roles).chosen
            if all(table.find(name) not in (None, *taken) for name in names)
        }
        return ReadOptions.of(remembered | given.columns)

    def arguments(self) -> dict[str, Any]:
        """The keyword arguments that were given."""
        given = {"directed": self.directed, "label": self.label, "sheet": list(self.sheets) or None}
        return {name: value for name, value in given.items() if value is not None} | self.given.arguments()

    def to_remember(self) -> dict[str, Any]:
        """For a checkpoint. A sheet and an encoding belong to one file, so they are not kept."""
        columns = ReadOptions.of(self.remembered.columns | self.given.columns).arguments()
        return {"directed": self.directed, "label": self.label, **columns}
