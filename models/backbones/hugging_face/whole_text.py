"""Reading a text that a Hugging Face model must take in at once. One that is too long is refused, and never cut."""

from collections.abc import Mapping

from heedmap.attribution.errors import InputError
from heedmap.attribution.problem import PathPlan
from heedmap.models.backbones.hugging_face.encoder import HubEncoder
from heedmap.models.text.tokens import Tokenised
from heedmap.models.text.units import require_text

MAX_CHARACTERS = 100_000
PATH = PathPlan(cuts=(0.0, 0.5, 1.0), points=4)
SAMPLE = {"text": "The film was slow"}
TITLES = {"text": "text", "text_pair": "second text"}


def whole_text_encoder(network: object, tokenizer: object, name: str) -> HubEncoder:
    return HubEncoder(network, tokenizer, name, SAMPLE, PATH)


def checked_texts(text: object, text_pair: object = None) -> dict[str, str]:
    given = {"text": text} if text_pair is None else {"text": text, "text_pair": text_pair}
    return {kind: require_text(TITLES[kind], value, MAX_CHARACTERS) for kind, value in given.items()}


def read_whole(backbone: HubEncoder, texts: Mapping[str, str], *, literal: bool = False) -> Tokenised:
    read = backbone.tokenise(texts, literal=literal)
    if len(read) > backbone.limit:
        subject = "The two texts have" if len(texts) > 1 else f"The {TITLES[next(iter(texts))]} has"
        raise InputError(
            f"{subject} {len(read):,} tokens, and {backbone.name} reads at most {backbone.limit:,}. Shorten it."
        )
    if unread := set(texts) - {token.kind for token in read.tokens if token}:
        raise InputError(f"The {TITLES[min(unread)]} has no characters that {backbone.name} can read. Type some words.")
    return read
