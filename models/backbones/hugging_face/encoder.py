"""A Hugging Face model that reads its whole input at once, with any head or with none."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from heedmap.attribution.probe import Probe
from heedmap.attribution.problem import PathPlan, rows_per_pass
from heedmap.models.backbones.base import Encoder, with_deletion
from heedmap.models.backbones.hugging_face import tokens
from heedmap.models.backbones.hugging_face.backbone import HubBackbone
from heedmap.models.backbones.hugging_face.model import Observer
from heedmap.models.core.device import precise
from heedmap.models.networks.layers import CROSS, DECODER, ENCODER, SELF
from heedmap.models.text.attention import TransformerAttention
from heedmap.models.text.tokens import Tokenised, axis_of

_CPU_POSITIONS = 400  # these keep a CPU busy, so more in one pass would only cost memory
_WINDOW = 384  # tokens; the length that nearly all question-answering models were fine-tuned on
_LONGEST_QUESTION = 128
_SAMPLE = {"text": "The film was slow"}  # for the self-test
_PATH = PathPlan(cuts=(0.0, 0.5, 1.0), points=4)


class HubEncoder(HubBackbone, Encoder):
    """`sample` is the self-test's input, and `path` where integrated gradients start."""

    def __init__(
        self, network: Any, tokenizer: Any, name: str, sample: Mapping[str, str] = _SAMPLE, path: PathPlan = _PATH
    ) -> None:
        super().__init__(network, tokenizer, name)
        self.path = path
        self.longest_question = min(_LONGEST_QUESTION, min(_WINDOW, self.limit) // 2)
        self.null_token = tokenizer.cls_token_id
        self._self_test(self.tokenise(sample), DECODER if self.has_encoder else SELF)
        self.baselines = with_deletion(self.baselines_among("mask", "pad", "zero"))

    def tokenise(self, texts: Mapping[str, str], *, literal: bool = False) -> Tokenised:
        return tokens.tokenised(self.tokenizer, texts, literal=literal)

    def room_beside(self, others: int) -> int:
        return min(_WINDOW, self.limit) - others

    def can_run(self, text: Tokenised) -> bool:
        return _fewest_tokens(self.network.config) <= len(text) <= self.limit

    @contextmanager
    def prepared(self) -> Iterator[None]:
        """A classifier with no padding token refuses a batch. No row has the token -1, so each is read at its end."""
        config = self.network.config.get_text_config()
        padding = getattr(config, "pad_token_id", None)
        config.pad_token_id = -1 if padding is None else padding
        try:
            with super().prepared():
                yield
        finally:
            config.pad_token_id = padding

    def run(self, texts: Sequence[Tokenised], vectors: Tensor, probe: Probe | Observer | None = None) -> Tensor:
        arguments = {name: rows.expand(len(vectors), -1) for name, rows in self._arguments(texts).items()}
        arguments["input_ids"] = self.ids_for(arguments["input_ids"], vectors)
        # An encoder-decoder gives its decoder the same text, one place later.
        replacements = [(0, vectors), (1, vectors[:, :-1])] if self.has_encoder else [(0, vectors)]
        with self.replacing(replacements, probe):
            return _main_output(self.network(**arguments))

    def attention(self, text: Tokenised, units: Sequence[int]) -> TransformerAttention | None:
        """An encoder is read at its first position. A decoder, whose first position sees only itself, at its last."""
        if not self.has_maps:
            return None
        read = axis_of("Text", text, units, self.tokenizer.convert_ids_to_tokens(text.ids))
        shifted = replace(read, labels=["<start>", *read.labels[:-1]], units=[-1, *units[:-1]])
        axes = {SELF: (read, read), CROSS: (shifted, read), ENCODER: (read, read), DECODER: (shifted, shifted)}
        return TransformerAttention(axes, len(text), places=[-1 if self.is_causal else 0])

    def chunk(self, length: int) -> int:
        most = max(_CPU_POSITIONS // length, 1) if self.device.type == "cpu" else 64
        return rows_per_pass(self.floats_per_row(length), self.device, most)

    def _trial(self, text: Tokenised, vectors: Tensor, probe: Probe | Observer | None) -> Tensor:
        return self.run([text], vectors, probe)

    def _trial_lengths(self, text: Tokenised) -> set[int]:
        return {len(text)}

    def _reference(self, text: Tokenised) -> Tensor:
        return _main_output(self.network(**self._arguments([text])))

    def _tables(self) -> list[Any]:
        """T5's encoder alone names a table that it shares its weights with, and never calls."""
        is_half = type(self.network).__name__.endswith("EncoderModel") and hasattr(self.network, "encoder")
        return [self.network.encoder.get_input_embeddings()] if is_half else super()._tables()

    def _arguments(self, texts: Sequence[Tokenised]) -> dict[str, Tensor]:
        codes = pad_sequence([text.codes for text in texts], batch_first=True)
        keep = torch.arange(codes.shape[1]) < torch.tensor([len(text) for text in texts])[:, None]
        arguments = {"input_ids": codes[..., 0].where(keep, self.tokenizer.pad_token_id or 0)}
        if "attention_mask" in self.tokenizer.model_input_names:
            arguments["attention_mask"] = keep.long()
        if codes.shape[2] > 1:
            arguments["token_type_ids"] = codes[..., 1]
        return {name: rows.to(self.device) for name, rows in arguments.items()}


def _fewest_tokens(config: Any) -> int:
    """Funnel and CANINE pool their positions, and fail where too few are left."""
    if config.model_type == "funnel":
        return int(2 ** (config.num_blocks - 1) + 1)
    return getattr(config, "downsampling_rate", 1)


def _main_output(output: Any) -> Tensor:
    """A head's logits, or the last states of an encoder that has no head."""
    if "start_logits" in output:
        return precise(torch.stack([output.start_logits, output.end_logits], -1))
    return precise(output.logits if "logits" in output else output.last_hidden_state)
