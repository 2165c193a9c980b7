"""A Hugging Face encoder-decoder or language model as a writer."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.models.backbones.hugging_face.attention import heedmap_attention, tapped
from heedmap.models.backbones.hugging_face.encoder import token_limit
from heedmap.models.networks.layers.attention import Tap
from heedmap.models.tasks.generate import hub_tokens
from heedmap.models.tasks.generate.writer import Tokenised, Writer

MOST_OUTPUT_TOKENS = 512
# A language model seldom stops by itself, and every token that it writes is one more to explain.
USUAL_OUTPUT_TOKENS, USUAL_CONTINUATION = 128, 10
T5_MASK = "<extra_id_0>"


class HubWriter(Writer):
    network: Any

    def __init__(self, network: Any, tokenizer: Any) -> None:
        self.network = network
        self.tokenizer = tokenizer
        self.has_encoder = bool(network.config.is_encoder_decoder)
        self.limit = token_limit(network, tokenizer)
        settings = network.generation_config
        ends = settings.eos_token_id
        self.ends = [] if ends is None else [ends] if isinstance(ends, int) else list(ends)
        starts = (settings.decoder_start_token_id, settings.bos_token_id)
        self.start = next((token for token in starts if token is not None), None)
        head = network.get_output_embeddings()
        self._head_path = next((name for name, module in network.named_modules() if module is head), "")
        self._source_scale = 1.0

    def self_test(self, name: str) -> None:
        """Refuse a model whose logits from word vectors differ from its own."""
        if not self._head_path or (self.has_encoder and self.start is None):
            raise InputError(f"{name} cannot be explained: it has no vocabulary layer, or no token to start from.")
        source = list(self.read_source("A cat sat").ids)
        prefix = source[:2]
        ids: dict[str, Any] = {"input_ids": source, "decoder_input_ids": [self.start, *prefix]}
        ids = ids if self.has_encoder else {"input_ids": source + prefix}

        def agrees(tap: Tap | None) -> bool:
            memory = self.encode(self.embed(source, source=True), tap)
            ours = self.decode(memory, self.embed(prefix, source=False), tap, range(len(prefix) + 1))[1]
            return torch.allclose(own[:, -ours.shape[1] :], ours, rtol=1e-3, atol=1e-3)

        try:
            with torch.no_grad():
                own = self.network(**{key: self._tensor(row) for key, row in ids.items()}, use_cache=False).logits
                with heedmap_attention(self.network):
                    if self.has_encoder and not agrees(None):
                        # Marian's encoder scales the vectors that it looks up, and not those that it is given.
                        self._source_scale = float(getattr(self.network.get_encoder(), "embed_scale", 1.0))
                    same = agrees(None) and agrees(Tap())
        except (TypeError, ValueError, NotImplementedError, AttributeError, IndexError, RuntimeError) as error:
            raise InputError(f"{name} cannot be explained: it does not run from word vectors ({error}).") from error
        if not same:
            raise InputError(f"{name} cannot be explained: run from word vectors, it gives other logits than its own.")

    def read_source(self, text: str) -> Tokenised:
        source = hub_tokens.tokenised(self.tokenizer, text)
        most = self.limit - (not self.has_encoder)  # a language model needs room for one token of its own
        if len(source.ids) > most:
            raise InputError(f"The source has {len(source.ids):,} tokens, and this model reads {most:,}. Shorten it.")
        if not any(source.spans):
            raise InputError("The model's tokenizer finds nothing to read in the source. Type some words.")
        return source

    def read_output(self, text: str, source: Tokenised) -> Tokenised:
        if not self.has_encoder:
            return hub_tokens.continuation(self.tokenizer, text, source)
        output = hub_tokens.tokenised(self.tokenizer, text, target=True)
        if not self.ends or (output.ids and self.is_end(output.ids[-1])):
            return output
        return replace(output, ids=[*output.ids, self.ends[0]], spans=[*output.spans, None])

    def read_rival(self, text: str, output: Tokenised, step: int) -> Sequence[int]:
        return hub_tokens.rival(self.tokenizer, text, output.ids[step])

    def spelled(self, ids: Sequence[int]) -> Tokenised:
        return hub_tokens.spelled(self.tokenizer, ids)

    def label(self, token: int, *, source: bool = False) -> str:
        return hub_tokens.label(self.tokenizer, token)

    def is_end(self, token: int) -> bool:
        return token in self.ends

    def is_unknown(self, token: int) -> bool:
        return token == self.tokenizer.unk_token_id and not self.is_end(token)

    def output_limits(self, source: Tokenised) -> tuple[int, int]:
        most = min(MOST_OUTPUT_TOKENS, self.limit - (1 if self.has_encoder else len(source.ids)))
        return min(USUAL_OUTPUT_TOKENS if self.has_encoder else USUAL_CONTINUATION, most), most

    def embed(self, ids: Sequence[int], *, source: bool) -> Tensor:
        return self._table(source)(self._tensor(ids))

    def baseline_token(self, baseline: str) -> int | None:
        if baseline != "mask":
            return getattr(self.tokenizer, f"{baseline}_token_id")
        masks = (self.tokenizer.mask_token_id, self.tokenizer.get_added_vocab().get(T5_MASK))
        return next((token for token in masks if token is not None), None)

    def baseline_vector(self, baseline: str, *, source: bool) -> Tensor:
        table = self._table(source)
        if baseline == "zero":
            return torch.zeros_like(table.weight[0])
        if baseline == "mean":
            return table(torch.arange(len(table.weight), device=self.network.device)).mean(dim=0)
        token = self.baseline_token(baseline)
        assert token is not None  # the task offers only the tokens that there are
        return self.embed([token], source=source)[0, 0]

    def encode(self, source: Tensor, tap: Tap | None) -> Tensor:
        if not self.has_encoder:
            return source
        with tapped(tap):
            encoder = self.network.get_encoder()
            return encoder(inputs_embeds=source * self._source_scale)[0]

    def decode(self, memory: Tensor, prefix: Tensor, tap: Tap | None, steps: Sequence[int]) -> tuple[Tensor, Tensor]:
        if self.has_encoder:
            assert self.start is not None
            lead = self.embed([self.start], source=False).expand(len(prefix), -1, -1)
            given = {"encoder_outputs": BaseModelOutput(memory), "decoder_inputs_embeds": torch.cat([lead, prefix], 1)}
        else:
            lead, given = memory, {"inputs_embeds": torch.cat([memory, prefix], dim=1)}
        head = _Head(self.network.get_submodule(self._head_path), [lead.shape[1] - 1 + step for step in steps])
        with tapped(tap):
            logits = _with_module(self.network, self._head_path, head)(**given, use_cache=False).logits
        return head.states, logits

    def generate(self, source: Tensor, limit: int, tap: Tap | None = None) -> list[list[int]]:
        mask = torch.ones_like(source[..., 0], dtype=torch.long)
        with tapped(tap):
            rows = self._greedy(limit, inputs_embeds=source * self._source_scale, attention_mask=mask)
        return [self._up_to_end(row[self.has_encoder :]) for row in rows]

    def write(self, source: Tokenised, limit: int) -> list[int]:
        ids = self._tensor(source.ids)
        (row,) = self._greedy(limit, input_ids=ids, attention_mask=torch.ones_like(ids))
        return row[1 if self.has_encoder else len(source.ids) :]

    def floats_per_row(self, source: int, steps: int) -> int:
        config = self.network.config.get_text_config(decoder=True)
        vocabulary, width = self._table(source=False).weight.shape
        per_position = 16 * width + 2 * getattr(config, "num_attention_heads", 8) * (source + steps)
        return (source + steps) * per_position * getattr(config, "num_hidden_layers", 12) + 3 * steps * vocabulary

    def on(self, network: Any) -> Writer:
        twin = copy.copy(self)
        twin.network = network
        return twin

    def _greedy(self, limit: int, **source: Tensor) -> list[list[int]]:
        written = 0

        def report(ids: Tensor, *_: Any, **__: Any) -> Tensor:
            nonlocal written
            written += 1
            progress.report("Writing the output", written, limit)
            return ids.new_zeros(len(ids), dtype=torch.bool)

        settings = copy.deepcopy(self.network.generation_config)
        settings.do_sample, settings.num_beams, settings.num_return_sequences = False, 1, 1
        settings.max_new_tokens, settings.max_length, settings.return_dict_in_generate = limit, None, False
        if settings.pad_token_id is None and self.ends:
            settings.pad_token_id = self.ends[0]
        return self.network.generate(**source, generation_config=settings, stopping_criteria=[report]).tolist()

    def _up_to_end(self, ids: list[int]) -> list[int]:
        return ids[: next((at + 1 for at, token in enumerate(ids) if self.is_end(token)), None)]

    def _table(self, source: bool) -> Any:
        if not self.has_encoder:
            return self.network.get_input_embeddings()
        return (self.network.get_encoder() if source else self.network.get_decoder()).get_input_embeddings()

    def _tensor(self, ids: Sequence[Any]) -> Tensor:
        return torch.tensor([ids], dtype=torch.long, device=self.network.device)


class _Head(nn.Module):
    """The vocabulary layer, run only at the places asked for, and showing what entered it."""

    states: Tensor

    def __init__(self, layer: nn.Module, places: list[int]) -> None:
        super().__init__()
        self.layer = layer
        self.places = places
        self.weight = layer.weight  # some models read its dtype

    def forward(self, states: Tensor) -> Tensor:
        self.states = states[:, self.places]
        return self.layer(self.states)


def _with_module(network: Any, path: str, module: nn.Module) -> Any:
    """A stand-in that shares everything with `network` but one module, so that the network itself is not touched."""
    name, _, rest = path.partition(".")
    stand_in = copy.copy(network)
    stand_in._modules = network._modules | {
        name: _with_module(getattr(network, name), rest, module) if rest else module
    }
    return stand_in
