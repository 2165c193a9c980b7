"""A class at one place of a text: the word behind a mask, or a word's tag."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from heapq import nlargest
from typing import Any, Self

from torch import Tensor

from heedmap.attribution.errors import InputError, Question, require_whole
from heedmap.attribution.probe import Trace
from heedmap.models.backbones.hugging_face.encoder import HubEncoder
from heedmap.models.core.readouts import Decoded, Outputs, Place, distinct, outputs_of
from heedmap.models.core.schema import ClassPrediction
from heedmap.models.embeddings.lexicon import hub_lexicon
from heedmap.models.tasks.classify.schema import UNTAGGED, Gap, MaskedInputs, TagInputs, Word
from heedmap.models.tasks.similarity.pooling import PooledText, Pooling, decode_vector
from heedmap.models.text.encoded import EncodedText
from heedmap.models.text.model import EncoderModel
from heedmap.models.text.spans import Span, quoted, require_text, short_word_spans
from heedmap.models.text.tokens import Tokenised, text_units

_ANY_MASK = re.compile(r"\[MASK\]|<mask>", re.IGNORECASE)  # so that one text serves BERT and RoBERTa alike
_LISTED = 10  # of the likeliest words
_PLACE_IN_NAME = re.compile(r"^[BIESLU]-")  # as in B-LOC, which begins a location


class MaskedModel(EncoderModel[MaskedInputs, ClassPrediction]):
    """A masked language model. `body` is the same network without its head, for a text that has no mask."""

    task = "masked"

    def __init__(self, name: str, backbone: HubEncoder, body: HubEncoder, vocabulary: Outputs) -> None:
        super().__init__(name, backbone)
        self.body, self.vocabulary = body, vocabulary

    @classmethod
    def from_hub(cls, network: Any, tokenizer: Any, name: str) -> Self:
        if tokenizer.mask_token is None:
            raise InputError(f"{name}'s tokenizer has no mask token. Give it the tokenizer that it was trained with.")
        tokens = list(hub_lexicon(network, tokenizer).tokens)
        spare = [f"<{index}>" for index in range(len(tokens), network.config.vocab_size)]  # a table may be padded
        backbone, body = (HubEncoder(part, tokenizer, name) for part in (network, network.base_model))
        return cls(name, backbone, body, Outputs(distinct(tokens + spare), "logits"))

    def _predict(self, inputs: MaskedInputs) -> ClassPrediction:
        """In one pass. A text with no mask can be explained, but predicts nothing, so it is refused here."""
        read = self._read(inputs)
        prediction = self._decode_gap(inputs, read, self.backbone.read(read)).prediction
        return prediction.warned(self.backbone.warnings_on(read))

    def _encode(self, inputs: MaskedInputs) -> EncodedText:
        removal, read = self._removal(inputs), self._read(inputs)
        if not isinstance(inputs.units, str) and len(read.text) != len(inputs.text):
            raise InputError(f"With spans of your own, write the mask as {self.name} does: {self.tokenizer.mask_token}")
        asks_for_word = inputs.label is not None or inputs.against is not None or inputs.mask > 0
        if self.tokenizer.mask_token_id in read.ids or asks_for_word:
            return EncodedText(self.backbone, read, *removal)
        return PooledText(self.body, read, *removal, Pooling())

    def _decode(self, inputs: MaskedInputs, encoded: EncodedText, output: Tensor) -> Decoded[ClassPrediction]:
        if isinstance(encoded, PooledText):
            return decode_vector(encoded, output)
        return self._decode_gap(inputs, encoded.text, output)

    def _decode_gap(self, inputs: MaskedInputs, read: Tokenised, output: Tensor) -> Decoded[ClassPrediction]:
        position, (start, end) = self._gap(read, inputs.mask)
        label, against = (
            None if word is None else self._token(word, read, position, (start, end))
            for word in (inputs.label, inputs.against)
        )
        place = Place(position, lambda word: f"the word “{word}” in the gap", anchors=())  # a mask is in no unit
        decoded = self.vocabulary.decode(output, label, against, place=place)
        chances = decoded.prediction.probabilities
        named = [self.vocabulary.names[token] for token in (label, against) if token is not None]
        listed = [*nlargest(_LISTED, chances, key=chances.__getitem__), *named]
        return replace(
            decoded,
            prediction=Gap.model_construct(**decoded.prediction.to_dict(), probabilities=chances, start=start, end=end),
            context={"probabilities": {word: chances[word] for word in listed}},
            settings={**decoded.settings, "mask": inputs.mask},
        )

    @contextmanager
    def _prepared(self) -> Iterator[None]:
        with self.backbone.prepared(), self.body.prepared():
            yield

    def _read(self, inputs: MaskedInputs) -> Tokenised:
        text = self._checked("text", inputs.text)
        return self._tokenise({"text": _ANY_MASK.sub(lambda _: self.tokenizer.mask_token, text)})

    def _gap(self, read: Tokenised, mask: int) -> tuple[int, Span]:
        """A mask's position among the tokens, and its place in the text."""
        places = [place for place, token in enumerate(read.ids) if token == self.tokenizer.mask_token_id]
        spans = [match.span() for match in re.finditer(re.escape(self.tokenizer.mask_token), read.text)]
        if not places or len(places) != len(spans):
            raise InputError(f"Write {self.tokenizer.mask_token} in the text, in place of the word to predict.")
        require_whole("mask", mask, 0, len(places) - 1)
        return places[mask], spans[mask]

    def _token(self, word: str, read: Tokenised, place: int, span: Span) -> int:
        """The token that `word` would be in the gap, with the letter case and the space that it would have there."""
        word = require_text("word", word, 200).strip()
        filled = self.backbone.tokenise({"text": read.text[: span[0]] + word + read.text[span[1] :]})
        after = len(read) - place - 1
        pieces = filled.ids[place : len(filled) - after]
        fits = filled.ids[:place] + filled.ids[len(filled) - after :] == read.ids[:place] + read.ids[place + 1 :]
        if fits and len(pieces) == 1 and pieces[0] != self.tokenizer.unk_token_id:
            return pieces[0]
        if word in self.vocabulary.names:  # a piece of a word, as the list of the likeliest writes it
            return self.vocabulary.names.index(word)
        split = f" It reads it as {quoted([self.vocabulary.names[piece] for piece in pieces])}." if fits else ""
        raise InputError(
            f"A mask stands for one token, and {self.name} has none for “{word}”.{split} Try another word."
        )


class TaggedWords(list[Word]):
    """A text's words in order, each with its tag."""

    def __init__(self, words: Iterable[Word] = (), warnings: Iterable[str] = ()) -> None:
        super().__init__(words)
        self.warnings = tuple(warnings)


class TagModel(EncoderModel[TagInputs, TaggedWords]):
    """A Hugging Face model that tags each token, as for named entities. One word's tag is explained."""

    task = "tag"

    def __init__(self, name: str, backbone: HubEncoder, outputs: Outputs) -> None:
        super().__init__(name, backbone)
        self.outputs, self.labels = outputs, list(outputs.names)

    @classmethod
    def from_hub(cls, network: Any, tokenizer: Any, name: str) -> Self:
        return cls(name, HubEncoder(network, tokenizer, name), outputs_of(network.config, name, "logits"))

    def _predict(self, inputs: TagInputs) -> TaggedWords:
        read = self._tokenise(self._texts(inputs))
        return TaggedWords(self._words(read, self.backbone.read(read)), self.backbone.warnings_on(read))

    def _encode(self, inputs: TagInputs) -> EncodedText:
        read = self._tokenise(self._texts(inputs))
        return EncodedText(self.backbone, read, *self._removal(inputs), words=short_word_spans)

    def _decode(self, inputs: TagInputs, encoded: EncodedText, output: Tensor) -> Decoded[ClassPrediction]:
        words = self._words(encoded.text, output)
        number = _word_number(inputs.text, words, inputs.word)
        word = words[number]
        own = [at for at, unit in enumerate(encoded.layout.units) if unit.start < word.end and word.start < unit.end]
        place = Place(word.position, lambda tag: f"the tag {tag} of “{word.word}”", own if encoded.deletes else ())
        decoded = self.outputs.decode(output, inputs.label, inputs.against, place=place)
        return replace(
            decoded,
            prediction=word.model_copy(update={"index": decoded.prediction.index}),
            inputs={"text": inputs.text, "word": number},
            context={**decoded.context, "words": [one.to_dict() for one in words]},
        )

    def _counterpart(self, encoded: Any, inputs: Mapping[str, Any], changes: Mapping[str, Any]) -> Trace[Any]:
        """The other text need not hold the word that is explained."""
        return super()._counterpart(encoded, {**inputs, "word": 0}, changes)

    def _words(self, read: Tokenised, output: Tensor) -> list[Word]:
        layout = text_units(read.texts, read.tokens, words=short_word_spans)
        owners = layout.owners.tolist()
        words = []
        for number, unit in enumerate(layout.units):
            # A tokenizer may give the space before a word a token of its own, and that is not the word's first.
            places = [place for place, owner in enumerate(owners) if owner == number]
            position = next(filter(read.is_visible, places), places[0])
            tag = self.outputs.prediction(output[:, position])
            found = {"word": unit.label, "position": position, "label": tag.label, "probability": tag.probability}
            words.append(Word.model_construct(None, start=unit.start, end=unit.end, **found))
        return words


def _word_number(text: str, words: Sequence[Word], word: object) -> int:
    """Digits are a word's number, unless the text has that very word."""
    if word is None:
        return next((number for number, found in enumerate(words) if found.label != UNTAGGED), 0)
    if isinstance(word, str):
        wanted = word.strip()
        matches = _meant(text, words, wanted, re.NOFLAG) or _meant(text, words, wanted, re.IGNORECASE)
        if len(matches) > 1:
            is_repeated = all(words[at].word.casefold() == wanted.casefold() for at in matches)
            found = f"{len(matches)} times" if is_repeated else "with several tags"
            doubt = f"The text has “{wanted[:30]}” {found}, as word {' or '.join(map(str, matches[:20]))}."
            choices = {f"Word {at}: {words[at].word} ({words[at].label})": at for at in matches}
            raise Question(doubt, "word", choices, "--word")
        if not matches and not (wanted.isdecimal() and len(wanted) < 10):
            spelled = quoted([found.word for found in words], 30)
            raise InputError(f"The text has no word “{wanted[:30]}”. Give a number, or one of {spelled}.")
        word = matches[0] if matches else int(wanted)
    require_whole("word", word, 0, len(words) - 1)
    return range(len(words))[word]  # type: ignore[call-overload]


def _meant(text: str, words: Sequence[Word], wanted: str, flags: re.RegexFlag) -> list[int]:
    """The words that `wanted` could mean. Of several in a row, as "O'Brien" is, the first with each kind of tag."""
    starts, ends = ({getattr(word, edge): at for at, word in enumerate(words)} for edge in ("start", "end"))
    meant = []
    for match in re.finditer(re.escape(wanted), text, flags):
        if match.start() in starts and match.end() in ends:
            numbers = range(starts[match.start()], ends[match.end()] + 1)
            lettered = [at for at in numbers if any(map(str.isalnum, words[at].word))] or numbers
            meant += sorted({_PLACE_IN_NAME.sub("", words[at].label): at for at in reversed(lettered)}.values())
    return meant
