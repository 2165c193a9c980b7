"""Arguments that are declared once. A signature, help, flags, a form and a data set's columns all follow from that.

class VerseInputs(Arguments):
    verse: Annotated[str, Argument("The words to measure.", label="Verse", text=True)]
    sign: Annotated[Literal["plus", "minus"], Argument("Which way a letter counts.", label="Sign")] = "plus"
    weight: Annotated[float, Field(ge=0, le=1), "A bare string is an argument that has only its help."] = 1.0
    feet: Annotated[Literal["all"] | list[Any], "A choice, or a list, which a flag or a cell gives as JSON."] = "all"
"""

import builtins
import inspect
import json
import math
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Self, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from heedmap.attribution.errors import InputError

_TYPES: dict[Any, type] = {int: int, float: float, bool: bool, Mapping: dict, dict: dict, Sequence: list, list: list}
_KINDS = {str: "text", int: "a whole number", float: "a number", bool: "true or false", dict: "a dict", list: "a list"}


@dataclass(frozen=True, eq=False)
class Argument:
    """What people are told about one argument, and how they can give it. It goes in the argument's annotation."""

    help: str = ""
    _: KW_ONLY
    label: str = ""  # of its control in a page; with none, a form leaves it out
    placeholder: str = ""  # what an empty control stands for
    example: str = ""  # what a form opens on
    expert: bool = False  # folded away under "Expert settings"
    choices: Mapping[str, str] = field(default_factory=dict)  # value -> title; a Literal's values are added
    choices_from: str = ""  # or the model's attribute that lists them
    text: bool = False  # running text, which is painted and which What if can edit
    document: bool = False  # text that can also be read from a document
    names_file: bool = False  # a path, unless it is one of `choices`
    suffixes: Sequence[str] = ()  # of the files that a form takes for it
    aliases: Sequence[str] = ()  # other names for its column in a data set
    holds_truth: bool = False  # in a data set with no labels, its column is the right answer and not the argument
    flag: str = ""  # on the command line, if not the name
    link: str = ""  # in a page's address, if not the name

    # `Arguments.declared` takes these from the annotation and the default.
    name: str = ""
    type: builtins.type = str  # how a flag or a table's cell is read: str, int, float, bool, dict or list
    or_list: bool = False  # it takes a list too, besides its `choices`
    required: bool = False
    default: Any = None
    bounds: tuple[float | None, float | None] = (None, None)

    @property
    def lists_texts(self) -> bool:
        return self.type is list and self.text

    @property
    def forces_output(self) -> bool:
        """Whether it is explained in place of what the model would give."""
        return self.holds_truth or self.name == "output"

    @property
    def meaning(self) -> str:
        return f"{self.help} Choices: {self.listed_choices}." if self.choices else self.help

    @property
    def listed_choices(self) -> str:
        return ", ".join(self.choices) + ", or a list" * self.or_list


class Arguments(BaseModel):
    """Values are checked against their annotations. `SkipValidation` leaves one to the reader that takes it."""

    # Strict, so that "false" is not true and bytes are not text.
    model_config = ConfigDict(strict=True, frozen=True, allow_inf_nan=False, defer_build=True, protected_namespaces=())

    @classmethod
    @cache
    def declared(cls) -> Mapping[str, Argument]:
        """A class's own come before those that it inherits."""
        names = dict.fromkeys([*inspect.get_annotations(cls), *cls.model_fields])
        return {name: _described(name, cls.model_fields[name]) for name in names}

    @classmethod
    def of(cls, given: Mapping[str, Any], taker: str = "Heedmap") -> Self:
        """From a user's keywords, or an InputError that says what `taker` takes."""
        declared = cls.declared()
        unknown = [name for name in given if name not in declared and cls.model_config.get("extra") != "allow"]
        missing = [name for name, argument in declared.items() if argument.required and name not in given]
        if unknown or missing:
            cause = f"It has no {unknown[0]!r}" if unknown else f"Give {missing[0]}"
            raise InputError(f"{taker} takes {', '.join(declared)}. {cause}.")
        # None asks for the default, as it does where that is the default.
        stated = {name: one for name, one in given.items() if one is not None or not _has_default(declared.get(name))}
        try:
            return cls(**{name: _plain(one, declared.get(name)) for name, one in stated.items()})
        except ValidationError as error:
            fault = error.errors()[0]
            if fault["type"] == "value_error":  # from a validator of the class's own
                raise InputError(str(fault["ctx"]["error"])) from None
            name = str(fault["loc"][0])
            raise InputError(_refusal(declared[name], given[name], fault["type"], fault["msg"])) from None

    def stated(self) -> dict[str, Any]:
        """Those that differ from their defaults."""
        return {
            name: getattr(self, name) for name, one in self.declared().items() if getattr(self, name) != one.default
        }


def titled(values: Iterable[str]) -> dict[str, str]:
    """Choices that need no other title than their value."""
    return {value: value.replace("_", " ").capitalize() for value in values}


def _described(name: str, info: FieldInfo) -> Argument:
    """Of a union, the first member says how text is read as this argument."""
    told = next((one for one in reversed(info.metadata) if isinstance(one, Argument | str)), "")
    argument = Argument(told) if isinstance(told, str) else told
    is_union = get_origin(info.annotation) in (Union, UnionType)
    first = next(one for one in get_args(info.annotation) if one is not NoneType) if is_union else info.annotation
    literals = get_args(first) if get_origin(first) is Literal else ()
    limits = {side: getattr(one, side) for one in info.metadata for side in ("ge", "le") if hasattr(one, side)}
    return replace(
        argument,
        name=name,
        type=_TYPES.get(get_origin(first) or first, str),
        or_list=bool(literals) and any(get_origin(one) is list for one in get_args(info.annotation)),
        required=info.is_required(),
        default=None if info.is_required() else info.get_default(call_default_factory=True),
        choices={**titled(filter(None, literals)), **argument.choices},
        bounds=(limits.get("ge"), limits.get("le")),
    )


def _has_default(argument: Argument | None) -> bool:
    return argument is not None and argument.default is not None


def _plain(value: Any, argument: Argument | None) -> Any:
    """An array or a tensor of one number counts as that number, and 0 and 1 count as false and true."""
    if argument is not None and argument.or_list:
        return _choice_or_list(value, argument.name)
    if argument is None or argument.type not in (int, float, bool):
        return value
    if hasattr(value, "item") and math.prod(value.shape) == 1:
        value = value.item()
    return bool(value) if argument.type is bool and type(value) is int and value in (0, 1) else value


def _choice_or_list(value: Any, name: str) -> Any:
    """JSON text, tuples and arrays all become plain lists, which a result can store."""
    if not (isinstance(value, str) and value.lstrip().startswith("[")):
        return _as_lists(value)
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        raise InputError(f"{name} starts as a list does, but {reprlib.repr(value)} is not JSON.") from None


def _as_lists(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(_as_lists, value)) if isinstance(value, list | tuple) else value


def _refusal(argument: Argument, value: object, fault: str, rule: str) -> str:
    shown, (least, most) = reprlib.repr(value), argument.bounds
    if fault == "literal_error":
        return f"Unknown {argument.name} {shown}. Choose one of: {argument.listed_choices}."
    if least is not None and most is not None:
        return f"{argument.name} must be {_KINDS[argument.type]} from {least:,} to {most:,}, not {shown}."
    wanted = _KINDS[argument.type] if fault.endswith(("_type", "_parsing")) else rule.removeprefix("Input should be ")
    return f"{argument.name} must be {wanted}, not {shown}."
