"""Which words decided one word's tag."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from torch import Tensor

from heedmap.attribution.errors import InputError, require_whole
from heedmap.attribution.problem import Case, Problem
from heedmap.models.backbones.hugging_face.encoder import HubEncoder
from heedmap.models.backbones.hugging_face.whole_text import checked_texts, read_whole
from heedmap.models.build import build_problem
from heedmap.models.encoded import FirstPass
from heedmap.models.readouts import Outputs
from heedmap.models.tasks.tag.schema import UNTAGGED
from heedmap.models.text.encoded import EncodedText
from heedmap.models.text.place import PlaceReadout, class_at
from heedmap.models.text.task import TextTask
from heedmap.models.text.tokens import Tokenised, quoted
from heedmap.models.text.units import text_units


@dataclass(frozen=True)
class TaggedWord:
    """A word has the tag of its first token, which is the one that taggers are trained on."""

    word: str
    start: int
    end: int
    position: int  # of that token
    label: str | None
    probability: float


class TagTask(TextTask[list[TaggedWord]]):
    task = "tag"
    backbone: HubEncoder

    def __init__(self, name: str, backbone: HubEncoder, outputs: Outputs) -> None:
        super().__init__(name, backbone)
        self.outputs = outputs
        self.labels = list(outputs.names)

    def _predict(self, *, text: str) -> list[TaggedWord]:
        read = read_whole(self.backbone, checked_texts(text))
        return self._words(read, self.backbone.run([read], self.backbone.embed(read)))

    def _problem(
        self,
        *,
        text: str,
        word: str | int | None = None,
        label: str | None = None,
        against: str | None = None,
        units: str = "words",
        baseline: str = "mask",
    ) -> Problem:
        encoded = EncodedText(self.backbone, read_whole(self.backbone, checked_texts(text)), units, baseline)
        first = FirstPass(encoded)
        words = self._words(encoded.text, first.output)
        number = _chosen(words, word)
        readout = PlaceReadout(self.outputs, first.output, words[number].position, label, against)
        case = Case(
            inputs={"text": text, "word": number},
            prediction=readout.predicted.to_dict() | asdict(words[number]),
            context={"probabilities": readout.predicted.probabilities, "words": list(map(asdict, words))},
            settings={"label": readout.targets[0].label, "units": units, "baseline": baseline},
            warnings=encoded.warnings,
        )
        return build_problem(first, readout, case)

    def _counterpart(self, encoded: Any, inputs: Mapping[str, Any], changes: Mapping[str, Any]) -> FirstPass[Any]:
        """The other text need not hold the word that is explained."""
        return super()._counterpart(encoded, {**inputs, "word": 0}, changes)

    def _words(self, read: Tokenised, output: Tensor) -> list[TaggedWord]:
        layout = text_units(read.texts, read.tokens)
        owners = layout.owners.tolist()
        words = []
        for number, unit in enumerate(layout.units):
            # A tokenizer may give the space before a word a token of its own, and that is not the word's first.
            places = [place for place, owner in enumerate(owners) if owner == number]
            position = next((place for place in places if _is_visible(read, place)), places[0])
            tag = class_at(self.outputs, output, position)
            words.append(TaggedWord(unit.label, unit.start, unit.end, position, tag.label, tag.probability))
        return words


def _is_visible(read: Tokenised, place: int) -> bool:
    token = read.tokens[place]
    return token is not None and not read.text[token.start : token.end].isspace()


def _chosen(words: Sequence[TaggedWord], word: object) -> int:
    """Digits are a word's number, unless the text has that very word."""
    if word is None:
        return next((number for number, found in enumerate(words) if found.label != UNTAGGED), 0)
    if isinstance(word, str):
        wanted, spelled = word.strip(), [found.word for found in words]
        matches = [number for number, text in enumerate(spelled) if text == wanted]
        matches = matches or [number for number, text in enumerate(spelled) if text.casefold() == wanted.casefold()]
        if len(matches) > 1:
            numbers = " or ".join(map(str, matches[:20]))
            raise InputError(f"The text has “{wanted}” {len(matches)} times. Give its number instead: {numbers}.")
        if not matches and not (wanted.isdecimal() and len(wanted) < 10):
            raise InputError(f"The text has no word “{wanted[:30]}”. Give a number, or one of {quoted(spelled, 30)}.")
        word = matches[0] if matches else int(wanted)
    require_whole("word", word, 0, len(words) - 1)
    return range(len(words))[word]  # type: ignore[call-overload]
