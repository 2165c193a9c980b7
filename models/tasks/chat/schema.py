"""What a chat model's result holds, and the citations that follow from it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, SkipValidation, model_validator

from heedmap.attribution.arguments import Argument
from heedmap.attribution.catalogue import CITED_SHARE, LEAST_CITED
from heedmap.attribution.errors import InputError, require_whole
from heedmap.attribution.explanation import Explanation, SupportStatus, deciding_units, support_status
from heedmap.attribution.schema import Record, require, require_indices, require_length
from heedmap.attribution.units import Unit
from heedmap.models.core.schema import (
    Display,
    Inputs,
    OwnUnits,
    Span,
)
from heedmap.models.data.conversations import MESSAGE_FIELDS
from heedmap.models.tasks.generate.schema import Generation

MOST_CITED = 3


class ChatInputs(Inputs):
    question: Annotated[
        str | None, Argument("The question.", label="Question", text=True, aliases=("query", "userinput", "input"))
    ] = None
    passage: Annotated[
        SkipValidation[Sequence[Any] | str | None],
        Argument(
            "The document to answer from, or several.",
            label="Documents",
            text=True,
            document=True,
            aliases=("context", "contexts", "passages", "documents", "retrievedcontexts", "retrievalcontext"),
        ),
    ] = None
    system: Annotated[
        str | None,
        Argument("The system message.", label="System message", placeholder="The model's own", text=True, expert=True),
    ] = None
    messages: Annotated[
        Any,
        Argument(
            "A whole conversation instead, as JSON: OpenAI's messages or a whole request, or a ShareGPT record.",
            document=True,
            aliases=MESSAGE_FIELDS[1:],
        ),
    ] = None
    turn: Annotated[
        int | None, Argument("Explain this one of the assistant's messages: 1 for its first, or -1 for its last.")
    ] = None
    tools: Annotated[
        Any, Argument("The tools that the model may call, as a JSON list of their schemas.", document=True)
    ] = None
    template: Annotated[
        SkipValidation[dict[str, Any] | None],
        Argument('Settings for the chat template, such as {"enable_thinking": false}.'),
    ] = None
    output: Annotated[
        SkipValidation[str | float | None],
        Argument(
            "Explain this answer instead of the model's own.",
            label="Answer to explain",
            placeholder="The model's own",
            text=True,
            aliases=("answer", "response", "actualoutput"),
        ),
    ] = None
    against: Annotated[
        SkipValidation[str | float | None],
        Argument(
            "Explain why that answer, and not this whole other one.",
            label="Rather than",
            placeholder="Another answer",
        ),
    ] = None
    span: Annotated[
        SkipValidation[Sequence[int] | None],
        Argument("Explain these characters of the answer, as [start, end], instead of each sentence."),
    ] = None
    units: Annotated[
        Literal["sentences", "documents", "messages", "lines", "words"] | OwnUnits,
        Argument("What gets a value: a kind of unit, or [[document, start, end], ...].", label="Sources", expert=True),
    ] = "sentences"
    max_tokens: Annotated[
        int | None,
        Field(ge=1),
        Argument("The longest answer.", label="Most tokens", placeholder="256", expert=True, link="tokens"),
    ] = None
    attention: Annotated[bool, Argument("Also keep each head's attention, pooled by unit.")] = False
    support: Annotated[
        str | None,
        Argument('The entailment model that checks each sentence against the sources, or "none" for no check.'),
    ] = None


class ChatAnswer(Generation):
    """What a chat model writes. Its `output` is the answer alone, with any tool calls as the model spells them."""

    reasoning: str = ""  # what it wrote first, between marks such as <think>


class Text(Record):
    """One of the texts that units are cut from."""

    text: str
    kind: Literal["content", "question", "reasoning", "call", "description"] = "content"
    role: str = ""  # in a conversation: system, user, tool or assistant, or "tools" for a tool's description
    message: int | None = None  # its message's index

    @property
    def is_source(self) -> bool:
        """Whether the model was told it. What it said itself vouches for nothing."""
        return self.role != "assistant" and self.kind != "question"

    @property
    def order(self) -> tuple[int, bool]:
        """Sorts texts as they were said. Those that tie are in order already."""
        return -1 if self.message is None else self.message, self.kind != "reasoning"


class Source(Span):
    document: NonNegativeInt


class Word(Span):
    text: str
    reliance: float  # its tokens' share of the sentence's


class Sentence(Span):
    """A part of the answer: what it relied on, and whether the sources say it. Release 0.1 has only the first two."""

    reliance: float  # the fall in its log-probability when all the documents are deleted
    rests_on_documents: bool
    kind: Literal["sentence", "tool", "argument", "contrast"] = "sentence"
    name: str = ""  # of an argument, such as flights[0].date
    relies: bool = False  # on the units as a whole, which in a conversation are more than the documents
    roles: Mapping[str, float] = {}  # the fall without all that one role said, or without the answer's own "reasoning"
    words: Sequence[Word] = ()
    support: float | None = None
    supported: bool | None = None
    contradicted: bool = False
    checked_against: Sequence[Source] = ()
    not_checked: str = ""  # why not
    appears_earlier: bool | None = None  # of an argument: whether a source holds its value, letter for letter

    @property
    def has_sources(self) -> bool:
        return self.relies or self.rests_on_documents

    def held(self, units: Sequence[Unit]) -> list[int]:
        """The units that are no documents, where its evidence is sought in the documents. They are cited after that.

        An argument's value may as well come from a question or an earlier call, so there every unit competes.
        """
        is_sourced = self.rests_on_documents and (self.kind == "sentence" or not self.relies)
        return [at for at, unit in enumerate(units) if is_sourced and not is_document(unit)]

    @property
    def status(self) -> SupportStatus:
        return support_status(self.supported, self.contradicted)

    @property
    def remark(self) -> str:
        """Whether the sources say it, as a sentence."""
        if self.appears_earlier is not None:
            return f"This value is {'in' if self.appears_earlier else 'in none of'} the texts that the model was given."
        if self.supported is None:
            return f"Not checked against the sources: {self.not_checked.rstrip('.')}." if self.not_checked else ""
        if self.supported:
            return "Supported: the sources say it."
        return (
            "Contradicted: a source says otherwise." if self.contradicted else "Unsupported: the sources do not say it."
        )


class ChatContext(Record):
    prompt: str
    titles: Sequence[str]  # of the documents, or of a conversation's texts
    sentences: Sequence[Sentence]  # one for each target
    texts: Sequence[Text] = ()  # of a conversation
    reasoning: Sequence[Sentence] = ()  # its sentences, which are no targets
    support_model: str | None = None
    credit: str = ""  # behind a server: sentences that say which model each number came from


class Message(Record):
    role: str
    content: str


class Asked(Record):
    question: str | None = None
    passage: str | list[str] | None = None
    messages: Sequence[Message] = ()
    against: str | None = None


class Repeat(Record):
    """Units that do much more when they are deleted together than each does alone."""

    target: int
    units: Sequence[int]
    fall: float


class Served(Record):
    """The server that a result's model is behind. The answer and the verdict's experiment are always the server's."""

    address: str
    model: str
    screen: str | None = None  # the local model that found the candidates
    scored_by: Literal["server", "screen"]  # whose scores, values and reliance the result holds


class ChatSettings(Record):
    units: str
    server: Served | None = None
    # Only release 0.1 has these, whose auto gave estimates as values, and shared a joint fall among repeats.
    confirmed: Sequence[int] = ()  # the units that it really deleted
    repeats: Sequence[Repeat] = ()


class ChatDisplay(Display):
    inputs: Asked
    settings: ChatSettings
    prediction: ChatAnswer
    context: ChatContext
    units: Sequence[Source]
    targets: Sequence[Any]

    @property
    def texts(self) -> Sequence[Text]:
        """The documents, or a conversation's texts, or the question if that was all."""
        given = self.inputs
        if self.context.texts:
            return self.context.texts
        if given.messages:  # release 0.1 had no texts but the messages
            said = enumerate(given.messages[: len(self.context.titles)])
            return [Text(text=message.content, role=message.role, message=at) for at, message in said]
        if not given.passage:
            return [Text(text=given.question, kind="question")] if given.question else []
        return [Text(text=text) for text in ([given.passage] if isinstance(given.passage, str) else given.passage)]

    @property
    def documents(self) -> list[str]:
        return [one.text for one in self.texts]

    @model_validator(mode="after")
    def _counts_agree(self) -> Self:
        require(self.documents, "it has no documents")
        require_length("titles", len(self.documents), self.context.titles)
        require_length("sentences", len(self.targets), self.context.sentences)
        places = [*self.units, *(place for sentence in self.context.sentences for place in sentence.checked_against)]
        require_indices("documents", len(self.documents), [place.document for place in places])
        repeated = [unit for repeat in self.settings.repeats for unit in repeat.units]
        require_indices("confirmed units", len(self.units), [*self.settings.confirmed, *repeated])
        return self


def is_document(unit: Unit) -> bool:
    """Whether the model was given it to go by. It was not, if it asks or if the model said it itself."""
    return not unit.details.keys() & {"question", "asks"} and unit.details.get("role") != "assistant"


def source_units(result: Explanation) -> list[int]:
    """The units that can be cited: all but a question that stands in for documents, or that release 0.1 marked."""
    return [at for at, unit in enumerate(result.units) if not unit.details.get("question")]


def citations(result: Explanation, target: int = 0) -> list[int]:
    """The indices of the units that one sentence of a chat model's answer came from. It may have none.

        [result.units[unit].label for unit in heedmap.citations(result, 0)]

    The sentence's evidence comes first, which holds every copy of a fact that the documents repeat. Other units
    follow, the strongest first, if deleting each alone does a fair share of that.
    """
    if result.task != "chat":
        raise InputError("Only a chat model's result has citations. For any other, see result.evidence.")
    require_whole("target", target, 0, len(result.targets) - 1)
    sentence, values = ChatDisplay.of(result).context.sentences[target], result.targets[target].values
    if not result.signed or not sentence.has_sources:
        return []
    is_foil = sentence.kind == "contrast" and result.targets[target].score < 0  # its evidence is for the other answer
    evidence = [] if is_foil else deciding_units(result.targets[target])
    held = set(sentence.held(result.units))
    ranked = sorted(source_units(result), key=lambda unit: (unit not in evidence, unit in held, -values[unit]))
    # Evidence takes half of the reliance or more, though each copy of a fact does next to nothing alone.
    leading = max([*(values[unit] for unit in ranked if unit not in held), sentence.reliance / 2 if evidence else 0])
    least = max(CITED_SHARE * leading, LEAST_CITED)
    return [unit for unit in ranked if unit in evidence or values[unit] >= least][: max(MOST_CITED, len(evidence))]


def source_name(unit: Unit, titles: Sequence[str]) -> str:
    return f"{titles[unit.document]}: {unit.label}" if len(titles) > 1 else unit.label


def question_of(inputs: Mapping[str, Any]) -> str:
    asked = [message["content"] for message in inputs.get("messages", ()) if message["role"] == "user"]
    return str(inputs.get("question") or "".join(asked[-1:]))
