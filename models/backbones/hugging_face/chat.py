"""A Hugging Face language model with a chat template, run with its own attention code and from its cache."""

import inspect
from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers.cache_utils import DynamicCache, DynamicLayer

from heedmap.attribution import kernels, progress
from heedmap.models.backbones.hugging_face.backbone import NO_LIMIT
from heedmap.models.backbones.hugging_face.generator import HubGenerator
from heedmap.models.backbones.hugging_face.model import quietly
from heedmap.models.core.device import precise

TOKENS_AT_ONCE = 512  # after a cache, so that masks and activations grow only linearly with the input
_RESCALED_POSITIONS = ("dynamic", "longrope")  # with these, a token's keys depend on how long the whole input is
_TRIAL_TOKENS = 12


class ChatBackbone:
    """Writes and scores an answer after a long prompt.

    `can_mask` says whether the keys and values of one reading can be reused and masked. If not, every pass is whole.
    """

    def __init__(self, generator: HubGenerator) -> None:
        self.generator, self.network, self.tokenizer = generator, generator.network, generator.tokenizer
        config = self.network.config.get_text_config(decoder=True)
        stated = (getattr(config, "max_position_embeddings", None) or 0, self.tokenizer.model_max_length)
        self.limit = next((limit for limit in stated if 0 < limit < NO_LIMIT), NO_LIMIT)  # tokens
        takes = inspect.signature(self.network.forward).parameters
        self._narrows = "logits_to_keep" in takes
        self._takes_positions = "position_ids" in takes
        self._cache_name = "cache" if "cache" in takes else "past_key_values"  # transformers 5 renamed it midway
        rope = getattr(config, "rope_parameters", None) or {}
        self.can_mask = rope.get("rope_type") not in _RESCALED_POSITIONS and self._cache_is_reusable()

    @property
    def is_half_precision(self) -> bool:
        return torch.finfo(self.generator.precision).bits < 32

    def on(self, network: nn.Module) -> Self:
        """The same on another network of the same shape."""
        twin = copy(self)
        twin.generator, twin.network = self.generator.on(network), network
        return twin

    def write(self, prompt: Sequence[int], limit: int, cache: DynamicCache | None = None) -> list[int]:
        """What `generate` writes with no sampling, its end token included. It fills `cache` on the way."""

        def report(written: Tensor) -> None:
            progress.preview(self.tokenizer.decode(written, skip_special_tokens=True))
            progress.report("Writing the answer", len(written), 0)  # it usually ends long before the limit

        kept = {} if cache is None else {"use_cache": True, self._cache_name: cache}
        progress.report("Reading the documents", 0, 1)
        return self.generator.stream(self._tensor(prompt), limit, report, **kept)[0]

    def new_cache(self) -> DynamicCache:
        return DynamicCache(config=self.network.config)

    def read(self, ids: Sequence[int]) -> DynamicCache | None:
        """The keys and values of these tokens, where they can be reused."""
        return self._read(ids) if self.can_mask else None

    def score(
        self,
        prompt: Sequence[int],
        answer: Sequence[int],
        cache: DynamicCache | None,
        cached: int,
        visible: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The log-probability of each of the answer's tokens, and the largest logit there. Both are [batch, token]."""
        cached = min(cached, len(prompt) - 1)  # the prompt's last token predicts the answer's first
        pieces: Iterator[Tensor]
        if visible is None and self.generator.reads_alone:
            pieces = (logits[:, :-1] for logits in self.logits([*prompt, *answer], len(answer) + 1))
        else:
            pieces = self.logits([*prompt, *answer[:-1]], len(answer), cache, cached, visible)
        found, largest, done = [], [], 0
        for logits in pieces:
            chosen = list(answer[done : done + logits.shape[1]])
            found.append(logits[:, range(len(chosen)), chosen] - logits.logsumexp(dim=-1))
            largest.append(logits.amax(dim=-1))
            done += len(chosen)
        return torch.cat(found, dim=1), torch.cat(largest, dim=1)

    def logits(
        self,
        ids: Sequence[int],
        count: int,
        cache: DynamicCache | None = None,
        cached: int = 0,
        visible: Tensor | None = None,
    ) -> Iterator[Tensor]:
        """[batch, position, token] at the last `count` positions, some positions at a time.

        The first `cached` tokens are taken from `cache`, which is left as it was. Each row of `visible`
        [batch, position] is one run, in which no token attends to those that are False.
        """
        tokens = self._tensor(ids)
        if cache is None:
            yield self._logits(tokens, count, use_cache=False)
            return
        visible = torch.ones_like(tokens) if visible is None else visible.to(tokens)
        branch = self.new_cache()
        branch.layers = [_Branch(layer, cached) for layer in cache.layers]
        for start in range(cached, len(ids), TOKENS_AT_ONCE):
            end = min(start + TOKENS_AT_ONCE, len(ids))
            wanted = end - max(start, len(ids) - count)
            rows = tokens[:, start:end].expand(len(visible), -1)
            arguments = {"attention_mask": visible[:, :end], self._cache_name: branch, "use_cache": True}
            logits = self._logits(rows, max(wanted, 1), **arguments, **self._positions(rows, start))
            if wanted > 0:
                yield logits

    def _read(self, ids: Sequence[int]) -> DynamicCache:
        cache = self.new_cache()
        self._logits(self._tensor(ids), 1, use_cache=True, **{self._cache_name: cache})
        return cache

    @torch.no_grad()
    def _logits(self, ids: Tensor, count: int, **arguments: Any) -> Tensor:
        # As indices: a slice of several rows is not contiguous, and the vocabulary layer then runs a row at a time.
        last = torch.arange(ids.shape[1] - count, ids.shape[1], device=ids.device)
        is_spread = hasattr(self.network, "hf_device_map")  # its last states may be on another device than the indices
        narrowed = {"logits_to_keep": count if is_spread else last} if self._narrows else {}
        with kernels.fastest():
            return precise(self.network(input_ids=ids, **arguments, **narrowed).logits[:, -count:])

    def _tensor(self, ids: Sequence[int]) -> Tensor:
        return torch.tensor([ids], device=self.generator.device)

    def _positions(self, rows: Tensor, start: int) -> dict[str, Tensor]:
        """Some models would count them from the mask, or from what they last wrote, as Qwen's for pictures do."""
        positions = torch.arange(start, start + rows.shape[1], device=rows.device).expand_as(rows)
        return {"position_ids": positions} if self._takes_positions else {}

    def _cache_is_reusable(self) -> bool:
        """Every layer must keep all its keys, and a run from them must give the model's own output, masked or not."""
        ids = [self.generator.vocabulary_size // divisor for divisor in range(2, 2 + _TRIAL_TOKENS)]
        half = _TRIAL_TOKENS // 2
        visible = torch.ones(2, _TRIAL_TOKENS, dtype=torch.bool)
        visible[1, half - 2 : half] = False  # the last cached tokens, so that no other has read them
        try:
            with quietly():
                cache = self._read(ids)
                if not all(type(layer) is DynamicLayer for layer in cache.layers):
                    return False
                (ours,) = self.logits(ids, 2, cache, half, visible)
                tokens = self._tensor(ids)
                masked = {"attention_mask": visible[1:].to(tokens), **self._positions(tokens, 0)}
                own = torch.cat([self._logits(tokens, 2, use_cache=False, **more) for more in ({}, masked)])
        except Exception:  # other people's models raise every kind
            return False
        return self.generator.matches(ours, own) and not torch.equal(*ours)


class _Branch(DynamicLayer):
    """A layer's cache that goes on from the start of another, which its rows share and never change."""

    def __init__(self, trunk: Any, length: int) -> None:
        super().__init__()
        self._trunk = trunk.keys[..., :length, :], trunk.values[..., :length, :]
        self._length = length

    def update(self, key_states: Tensor, value_states: Tensor, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        keys, values = (
            torch.cat([shared.expand(len(own), -1, -1, -1), own], dim=-2)
            for shared, own in zip(self._trunk, super().update(key_states, value_states), strict=True)
        )
        return keys, values

    def get_seq_length(self) -> int:
        return self._length + super().get_seq_length()
