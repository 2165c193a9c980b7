"""What a model family declares. Flags, batch columns, forms and help texts are all made from it, with no torch."""

import builtins
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from importlib import import_module
from importlib.util import find_spec
from typing import Any

ENCODER_DECODER = "EncoderDecoder"  # stands for the architecture of any encoder-decoder that no family names
BARE_ENCODER = "BareEncoder"  # and for that of a text model with no head
MORE_MODELS = "models"  # the page that shows the form of whichever model is named


@dataclass(frozen=True)
class Field:
    """One argument of `explain`. Its default is in the signature of the task's `_problem`."""

    name: str
    help: str = ""
    type: builtins.type = str  # how a flag or a table's cell is read: str, int, float, bool, dict or list
    _: KW_ONLY
    choices: Mapping[str, str] = field(default_factory=dict)  # each value and its title, the default first
    choices_from: str = ""  # or the model's attribute that lists them
    bounds: tuple[int, int] | None = None  # of a number in a form
    label: str = ""  # of its control in a page; with none, a form leaves it out
    placeholder: str = ""  # what an empty control stands for
    example: str = ""  # what a form opens on
    expert: bool = False  # folded away under "Expert settings"
    text: bool = False  # running text, which is painted and which What if can edit
    document: bool = False  # text that --NAME-file can read from a document
    names_file: bool = False  # a path, unless it is one of `choices`
    aliases: Sequence[str] = ()  # other names for its column in a data set
    required: bool = False  # a data set without its column is asked which one holds it
    holds_truth: bool = False  # in a data set with no labels, its column is the right answer and not the argument
    suffixes: Sequence[str] = ()  # of the files that a form takes for it
    flag: str = ""  # on the command line, if not the name
    link: str = ""  # in a page's address, if not the name

    @property
    def lists_texts(self) -> bool:
        return self.type is list and self.text

    @property
    def meaning(self) -> str:
        return f"{self.help} Choices: {', '.join(self.choices)}." if self.choices else self.help


@dataclass(frozen=True, kw_only=True)
class Family:
    """A kind of model and the inputs that it takes.

    Its `package` has a module `loading`, with `from_checkpoint(checkpoint, name)` if Heedmap trains such models and
    `from_hub(network, tokenizer, name)` if it takes them from Hugging Face. The package's `judge` and `schema`, and a
    view, a page and commands in the app, are needed only where the general ones do not serve.
    """

    name: str
    package: str = ""
    title: str
    purpose: str = ""  # the question that its page answers
    icon: str = "neurology"  # of Material Symbols
    page: str = ""  # the page that it shares with other families, if it has none of its own
    inputs: Sequence[Field] = ()
    bundled: Sequence[str] = ()  # its page opens on the first
    suggested: Sequence[str] = ()  # Hugging Face models that the tests cover
    download_sizes: Mapping[str, str] = field(default_factory=dict)  # told beside the names of suggested models
    second_task_of: str = ""  # the family whose models have this one as a further task
    recognised_by: Sequence[Sequence[str]] = ()  # as a model's second task, it takes data with any such set of inputs
    architectures: Mapping[str, str] = field(default_factory=dict)  # how a class's name ends -> its Auto class
    trainable: bool = False  # it has `heedmap train` and `heedmap evaluate`
    cohorts: bool = False  # a data set may be one pile of records, which the package's `cohort.Cohort` divides

    @property
    def folder(self) -> str:
        return self.package.rpartition(".")[2]

    @property
    def fields(self) -> dict[str, Field]:
        return {argument.name: argument for argument in self.inputs}

    @property
    def texts(self) -> list[Field]:
        return [argument for argument in self.inputs if argument.text]

    def part(self, module: str, name: str, default: Any = None) -> Any:
        """`name` in one of the package's modules, which is imported only now."""
        path = f"{self.package}.{module}"
        return getattr(import_module(path), name, default) if self.package and find_spec(path) else default


def titled(*values: str) -> dict[str, str]:
    """Choices that need no other title than their value."""
    return {value: value.replace("_", " ").capitalize() for value in values}


BASELINE = Field("baseline", "What the input is compared with.", choices_from="baselines")
UNITS = Field("units", "What gets a value.", choices=titled("words", "tokens", "sentences"))
LABEL = Field(
    "label",
    "Explain this class instead of the predicted one.",
    label="Label to explain",
    placeholder="The predicted one",
    choices_from="labels",
)
AGAINST = Field(
    "against",
    "Explain why that class and not this one.",
    label="Rather than",
    placeholder="All the others",
    choices_from="labels",
)
READING = (  # how a table is read
    Field("columns", "Which column plays a role, as ROLE=NAME. None says that there is none.", dict, flag="column"),
    Field("sheet", "The sheet of a workbook to read."),
    Field("encoding", "The file's encoding, such as cp1252."),
)


def _setting(name: str, help: str, label: str, placeholder: str, least: int = 2) -> Field:
    return Field(name, help, int, label=label, placeholder=placeholder, bounds=(least, 5_000), expert=True)


# What `explain` takes on every model.
OPTIONS = {
    option.name: option
    for option in (
        Field("method", "How the values are computed."),
        Field("check", 'How it is tested on the model: "quick" for the verdict, True for every check, or False.', bool),
        _setting("steps", "Integrated gradients uses exactly this many points.", "Fixed steps", "Refine as needed"),
        Field("rule", "Where those points lie.", choices=titled("gauss_legendre", "equal_weights")),
        _setting(
            "budget",
            "The most steps for integrated gradients, or removals for auto.",
            "Most steps",
            "The model's default",
        ),
        Field("tolerance", "The share of the score's change by which the values' sum may miss it.", float),
        _setting("samples", "Shapley's random orders of adding the units.", "Shapley samples", "10"),
        _setting("seed", "For Shapley's orders and the checks' random choices.", "Seed", "0", least=0),
        _setting("max_hours", "Work that its first passes show to need longer is refused.", "Most hours", "1", least=1),
    )
}
