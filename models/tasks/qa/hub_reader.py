"""A Hugging Face extractive model as a reader. It has one input, which holds the question and the passage."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from heedmap.attribution.maps import AttentionMaps, Floats
from heedmap.attribution.problem import Head, PathPlan
from heedmap.models.backbones.hugging_face import encoder as hub_encoder
from heedmap.models.networks.layers.attention import Tap, through_residual
from heedmap.models.tasks.qa.reader import Reader, at_place, axis_of
from heedmap.models.tasks.qa.windows import Window, require_readable, stretches
from heedmap.models.text.units import Token

WINDOW = 384  # tokens; the length that nearly all such models were fine-tuned on
LONGEST_QUESTION = 128
MAPS = "Self-attention"
KINDS = ("question", "passage")


class HubReader(Reader):
    """A position's codes are its token and its token type."""

    baselines: ClassVar = hub_encoder.BASELINES
    path = PathPlan(cuts=(0.0, 0.5, 1.0))  # one piece is seldom enough, and would be wasted

    def __init__(self, network: Any, tokenizer: Any, name: str) -> None:
        hub_encoder.require_offsets(tokenizer, name)
        self.network, self.tokenizer = network, tokenizer
        self._limit = min(WINDOW, hub_encoder.token_limit(network, tokenizer))
        sample = tokenizer("Who?", "She did.", return_tensors="pt")
        self._class_token = tokenizer.cls_token_id
        self._has_types = "token_type_ids" in sample
        self._has_maps = hub_encoder.self_test(network, sample, name)

    def windows(self, question: str, passage: str) -> list[Window]:
        # Cut here and not by the tokenizer, which panics when a question leaves less room than the overlap.
        found = self.tokenizer(question, passage, return_offsets_mapping=True, split_special_tokens=True, verbose=False)
        ids, texts, unknown = found["input_ids"], found.sequence_ids(), self.tokenizer.unk_token_id
        count = texts.count(1)
        require_readable(texts.count(0), count, min(LONGEST_QUESTION, self._limit // 2))
        tokens = [
            None if text is None else Token(KINDS[text], start, end, token == unknown)
            for text, (start, end), token in zip(texts, found["offset_mapping"], ids, strict=True)
        ]
        visible = torch.tensor(
            [bool(one and one.kind == "passage" and passage[one.start : one.end].strip()) for one in tokens]
        )
        codes = torch.tensor([ids, found.get("token_type_ids", [0] * len(ids))]).T
        first = texts.index(1)
        windows = []
        for part, owned in stretches(count, self._limit - (len(ids) - count)):
            kept = [*range(first), *range(first + part.start, first + part.stop), *range(first + count, len(ids))]
            allowed = visible[kept, None].repeat(1, 2)
            allowed[first : first + len(owned), 0] &= owned
            classes = (place for place, at in enumerate(kept) if not tokens[at] and ids[at] == self._class_token)
            chosen = [tokens[at] for at in kept]
            windows.append(Window(question, passage, (codes[kept],), chosen, allowed, next(classes, None)))
        return windows

    def embed(self, codes: Tensor) -> Tensor:
        return self.network.get_input_embeddings()(codes[..., 0])

    def stand_in(self, baseline: str) -> Tensor:
        return hub_encoder.baseline_vector(self.network, self.tokenizer, baseline)

    def logits(self, windows: Sequence[Window], vectors: Sequence[Tensor], tap: Tap | None = None) -> Tensor:
        extras = {"attention_mask": self.keep(windows, 0, vectors[0]).long()}
        if self._has_types:
            types = pad_sequence([window.codes[0][:, 1] for window in windows], batch_first=True)
            extras["token_type_ids"] = types.to(self.device)
        output = hub_encoder.run_vectors(self.network, vectors[0], extras, tap)
        return torch.stack([output.start_logits, output.end_logits], dim=-1)

    def chunk(self, window: Window) -> int:
        return hub_encoder.chunk_for(self.network, len(window.tokens))

    def heads(self) -> list[Head]:
        if not self._has_maps:
            return []
        layers, heads = self.network.config.num_hidden_layers, self.network.config.num_attention_heads
        return [Head(MAPS, layer, head) for layer in range(layers) for head in range(heads)]

    def records(self, window: Window, maps: Sequence[Floats], units: Sequence[int]) -> list[AttentionMaps]:
        names = self.tokenizer.convert_ids_to_tokens(window.codes[0][:, 0].tolist())
        axis = axis_of("token", window, range(len(names)), units, names)
        return [AttentionMaps.of(MAPS, [f"Layer {layer + 1}" for layer in range(len(maps))], axis, axis, maps)]

    def direct(self, maps: Sequence[Tensor], first: int, last: int) -> Tensor:
        return (maps[-1][first] + maps[-1][last]) / 2

    def chain(self, maps: Sequence[Tensor], first: int, last: int) -> Tensor:
        flow = (at_place(first, maps[-1]) + at_place(last, maps[-1])) / 2
        for weights in reversed(maps):
            flow = through_residual(flow, weights)
        return flow
