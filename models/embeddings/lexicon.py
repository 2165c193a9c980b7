"""What a text model shows of its embeddings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.models.core.weights import fetched
from heedmap.models.text.spans import SPACE_MARKS, readable


@dataclass(frozen=True, eq=False)
class Lexicon:
    """The functions are called inside the task's `running()`, with no gradients."""

    tokens: Sequence[str]  # in index order
    vectors: Tensor  # [token, width]
    padding: int | None  # the index that fills out a short text
    encode: Callable[[str], Sequence[tuple[str, int]]]  # text -> each position's piece of the text, and its index
    # text -> layer's name -> [position, width], in order, at the positions of `encode`; widths may differ
    states: Callable[[str], Mapping[str, Tensor]] | None = None


@runtime_checkable
class HasLexicon(Protocol):
    """A task on a network of our own. Hugging Face models need only `network` and `tokenizer`."""

    def lexicon(self) -> Lexicon: ...


def hub_lexicon(network: Any, tokenizer: Any) -> Lexicon:
    """Of an encoder-decoder, the encoder's."""
    body = network.get_encoder() if network.config.is_encoder_decoder else network.base_model
    table = fetched(body.get_input_embeddings(), "weight")
    names = tokenizer.convert_ids_to_tokens(list(range(min(len(tokenizer), len(table)))))
    tokens = [f"<{at}>" if name is None else name for at, name in enumerate(names)]
    if any(token.startswith(SPACE_MARKS) for token in tokens):
        tokens = [readable(tokenizer, token) for token in tokens]

    def encode(text: str) -> list[tuple[str, int]]:
        found = tokenizer(text, return_offsets_mapping=tokenizer.is_fast, split_special_tokens=True, verbose=False)
        ids = found["input_ids"]
        if tokenizer.is_fast:
            return [(text[start:end], at) for (start, end), at in zip(found["offset_mapping"], ids, strict=True)]
        return [(tokenizer.decode([at], skip_special_tokens=True), at) for at in ids]

    def states(text: str) -> Mapping[str, Tensor]:
        ids = torch.tensor([[at for _, at in encode(text)]], device=table.device)
        most = min(tokenizer.model_max_length, getattr(network.config, "max_position_embeddings", None) or 512)
        if ids.shape[1] > most:
            raise InputError(f"This text has {ids.shape[1]:,} tokens, and the model reads {most:,}. Shorten it.")
        first, *later = body(input_ids=ids, output_hidden_states=True).hidden_states
        return {"Input": first[0], **{f"Layer {at}": layer[0] for at, layer in enumerate(later, 1)}}

    return Lexicon(tokens, table[: len(tokens)], tokenizer.pad_token_id, encode, states)
