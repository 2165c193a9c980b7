"""What every Hugging Face task shares: a model that runs as its owner runs it, with other vectors for its tokens.

The model always gets token ids, from which it works out its own positions, masks and pooling. Only what its embedding
table looks up is replaced. Where that is not all that it reads of a token, the ids themselves are changed instead,
which allows removal and no gradients.
"""

import threading
import warnings
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from heedmap.attribution.catalogue import GRADIENT_METHODS, METHODS
from heedmap.attribution.errors import InputError
from heedmap.attribution.probe import Probe
from heedmap.models.backbones.base import Backbone
from heedmap.models.backbones.hugging_face.model import HubModel, Observer, cause_of, quietly
from heedmap.models.core.device import precise
from heedmap.models.core.encoded import ROLLOUT_METHODS
from heedmap.models.core.lock import frozen
from heedmap.models.core.weights import quantised_layers
from heedmap.models.networks.layers import CROSS, DECODER, ENCODER
from heedmap.models.text.tokens import Tokenised

_LONGEST_INPUT = 512  # where neither the model nor its tokenizer states a limit
NO_LIMIT = 10**9  # a tokenizer with no limit states a far larger one
_T5_MASK = "<extra_id_0>"
_BLANK = "_"

_Replacement = tuple[int, Tensor]  # the first position, and vectors [batch, position, width]

MISMATCH = "its output there differs from its own, as happens when a model is random or mixes a batch's rows"
_NO_VECTORS = "this model reads more of a token than its vector, so it has no gradient to follow"
_NO_BACKWARD = "no gradient passes through this model's quantised layers"
NO_ROLLOUT = "some of this model's layers mix positions in a way that gives no attention map"
_WITHOUT_GRADIENTS = {name: _NO_BACKWARD for name, row in METHODS.items() if row.needs in ("gradients", "attention")}
_GROWTH = 1.5  # a real input is tested when it is this much longer than any before it


class HubBackbone(HubModel, Backbone):
    """A Hugging Face network that reads tokens, with its tokenizer.

    A subclass calls `_self_test` on a short sample, which sets `from_vectors`, `sites`, `has_maps` and `refusals`.
    `confirm` then repeats the comparison on real inputs, since some models differ only on long ones.
    """

    def __init__(self, network: Any, tokenizer: Any, name: str) -> None:
        super().__init__(network, name)
        self.tokenizer = tokenizer
        self.limit = _token_limit(network, tokenizer)
        self.from_vectors = True  # or else from ids, which allow no gradients
        self.has_maps = False  # with their gradients, which methods and experiments on them need
        self._confirmed = 0  # the length of the longest real input that has been tested
        # In place of a word, one of these says that the text is over, or that another begins.
        self.boundaries = {tokenizer.eos_token_id, tokenizer.bos_token_id} - {None}

    @torch.no_grad()
    def confirm(self, text: Tokenised) -> None:
        if len(text) <= _GROWTH * self._confirmed:
            return
        with self.as_owned():
            own = self._reference(text)
        ours = self._trials(text, torch.cat([self.embed(text), self.embed(_reworded(text))]), None)
        if not self.matches(ours[:1], own):
            raise InputError(f"{self.name} failed its self-test on this input in a batch of two: {MISMATCH}.")
        self._confirmed = len(text)

    def embed(self, text: Tokenised) -> Tensor:
        return self._looked_up(text.codes[:, 0], text)[None]

    def baseline_token(self, baseline: str) -> int | None:
        """A tokenizer that lacks the token named gives its unknown token instead, or else the zero vector does."""
        if baseline not in ("mask", "pad"):
            return None
        if (named := self.named_token(baseline)) is not None:
            return named
        if self.tokenizer.unk_token_id not in (None, *self.boundaries):
            return int(self.tokenizer.unk_token_id)
        return None if self.from_vectors else self.tokenizer.encode(_BLANK, add_special_tokens=False)[-1]

    def baseline_vector(self, baseline: str, text: Tokenised) -> Tensor:
        if baseline == "mean":
            return self._looked_up(torch.arange(len(self._table(text).weight)), text).mean(dim=0)
        token = self.baseline_token(baseline)
        vector = self._looked_up(torch.tensor([token or 0]), text)[0]
        return torch.zeros_like(vector) if token is None else vector

    def baselines_among(self, *names: str) -> dict[str, str]:
        """Those that this model can run, each with what really stands in. An end token goes last, so is no default."""

        def stand_in(name: str) -> str:
            if name in ("zero", "mean"):
                return "the zero vector" if name == "zero" else "the average vector"
            wanted = "mask" if name == "mask" else "padding"
            token = self.baseline_token(name)
            if self.named_token(name) is not None:
                return f"the {wanted} token" + (", which is also the end token," if token in self.boundaries else "")
            instead = "the zero vector" if token is None else f"“{self.tokenizer.convert_ids_to_tokens(token)}”"
            return f"{instead} (there is no {wanted} token)"

        usable = [name for name in names if self.from_vectors or name in ("mask", "pad")]
        neutral = [name for name in usable if self.baseline_token(name) not in self.boundaries] or ["mask"]
        return {name: f"{stand_in(name)} in place of every word" for name in (*neutral, *usable)}

    def ids_for(self, ids: Tensor, vectors: Tensor) -> Tensor:
        """[batch, position]: the ids to run these vectors with."""
        return ids.to(vectors.device).expand(len(vectors), -1) if self.from_vectors else vectors[..., 0].long()

    @contextmanager
    def replacing(self, replacements: Iterable[_Replacement], probe: Probe | Observer | None) -> Iterator[None]:
        """For this thread's passes in the block: each look-up in an embedding table takes the next replacement."""
        pending = iter(replacements)
        is_time_major = self.network.config.model_type == "xlnet"

        def replaced(_table: nn.Module, _ids: Any, looked_up: Tensor) -> Tensor | None:
            rows = looked_up.transpose(0, 1) if is_time_major else looked_up
            first, vectors = next(pending, (0, None))
            if vectors is None or (end := first + vectors.shape[1]) > rows.shape[1]:
                return None  # a later step of writing, which reads only its newest token
            vectors = vectors.repeat_interleave(len(rows) // len(vectors), dim=0)  # a row for each beam
            rows = torch.cat([rows[:, :first], vectors.to(rows), rows[:, end:]], dim=1)
            return rows.transpose(0, 1) if is_time_major else rows

        with ExitStack() as changes:
            for table in set(self._tables()) if self.from_vectors else ():
                # First, so that other hooks on the table, such as a layer method's, see the replacement.
                changes.enter_context(table.register_forward_hook(in_this_thread(replaced), prepend=True))
            changes.enter_context(self.probed(probe))
            yield

    def named_token(self, baseline: str) -> int | None:
        """The id of the tokenizer's own mask or padding token, if it has one."""
        if baseline == "mask" and self.tokenizer.mask_token_id is None:
            return self.tokenizer.get_added_vocab().get(_T5_MASK)
        return getattr(self.tokenizer, f"{baseline}_token_id")

    def _self_test(self, sample: Tokenised, top_stack: str) -> None:
        """Settle on the most that this model allows: vectors or else ids, with attention maps or else without."""
        cause = MISMATCH
        with frozen(self.network), torch.no_grad(), quietly():
            for from_vectors, with_maps in product((True, False), repeat=2):
                self.from_vectors = from_vectors
                try:
                    trial = partial(self._trial, sample, self.embed(sample))
                    self.sites = self.find_sites(trial, self._trial_lengths(sample), top_stack) if with_maps else {}
                    if self._agrees(sample):
                        has_gradients = not self.is_quantised or self._passes_gradients(sample)
                        self.refusals = self._refusals() if has_gradients else _WITHOUT_GRADIENTS
                        self.has_maps = bool(self.sites) and has_gradients
                        self.find_layers(partial(trial, None))
                        return
                except Exception as error:  # other people's models raise every kind
                    cause = cause_of(error)
        raise InputError(f"{self.name} failed its self-test on a batch of two short texts: {cause}.")

    def _agrees(self, sample: Tokenised) -> bool:
        """The second row has the sample's ids and other words' vectors, to show if the model also reads ids."""
        texts = sample, _reworded(sample)
        own = torch.cat([self._reference(text) for text in texts])
        vectors = torch.cat([self.embed(text) for text in texts])
        with self.prepared():
            return all(self.matches(self._trials(sample, vectors, probe), own) for probe in (None, Probe()))

    def _trials(self, text: Tokenised, vectors: Tensor, probe: Probe | None) -> Tensor:
        batches = vectors.split(1) if self.reads_alone else [vectors]
        return torch.cat([self._trial(text, batch, probe) for batch in batches])

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _passes_gradients(self, sample: Tokenised) -> bool:
        """Many quantised kernels have no backward pass. Some then raise nothing, and gradients go round their layer."""
        calls: dict[type, tuple[Tensor, Tensor]] = {}  # one of each kind

        def tracked(_layer: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
            has_vectors = inputs and inputs[0].is_floating_point()  # and not ids
            return (inputs[0].detach().requires_grad_(), *inputs[1:]) if has_vectors else None

        def note(layer: nn.Module, inputs: tuple[Any, ...], output: Tensor) -> None:
            if inputs and inputs[0].requires_grad:
                calls.setdefault(type(layer), (output, inputs[0]))

        with ExitStack() as hooks, warnings.catch_warnings(action="ignore"), suppress(Exception):  # kernels raise any
            for layer in quantised_layers(self.network):
                hooks.enter_context(layer.register_forward_pre_hook(in_this_thread(tracked)))
                hooks.enter_context(layer.register_forward_hook(in_this_thread(note)))
            self._trial(sample, self.embed(sample), None)
            return all(torch.autograd.grad(output.sum(), given)[0].any() for output, given in calls.values())
        return False

    def _refusals(self) -> dict[str, str]:
        config, stacks = self.network.config, [site.stack for sites in self.sites.values() for site in sites]
        if self.is_captured and getattr(config, "conv_kernel_size", None):  # the largest DeBERTas
            has_every_map = False
        elif self.has_encoder:
            has_every_map = ENCODER in stacks and stacks.count(DECODER) == stacks.count(CROSS)
        else:
            has_every_map = len(stacks) >= getattr(config.get_text_config(), "num_hidden_layers", 0)
        refusals = {} if self.from_vectors else dict.fromkeys(GRADIENT_METHODS, _NO_VECTORS)
        return refusals if has_every_map or not stacks else refusals | dict.fromkeys(ROLLOUT_METHODS, NO_ROLLOUT)

    @abstractmethod
    def _trial(self, text: Tokenised, vectors: Tensor, probe: Probe | Observer | None) -> Tensor:
        """The output for these vectors, by the route that explanations take."""

    @abstractmethod
    def _trial_lengths(self, text: Tokenised) -> set[int]:
        """How many queries or keys an attention map has in that trial."""

    @abstractmethod
    def _reference(self, text: Tokenised) -> Tensor:
        """The same output, from the call that the model's owner would make."""

    def _looked_up(self, ids: Tensor, text: Tokenised) -> Tensor:
        """[position, width]. For a model that cannot run from vectors, a token's one number is its id."""
        ids = ids.to(self.device)
        vectors = self._table(text).forward(ids) if self.from_vectors else ids[:, None].float()
        return precise(vectors).detach().to(ids.device)

    def _table(self, text: Tokenised) -> Any:
        return self._tables()[-1 if "prefix" in text.texts else 0]

    def _tables(self) -> list[Any]:
        stacks = [self.network.get_encoder(), self.network.get_decoder()] if self.has_encoder else [self.network]
        return [stack.get_input_embeddings() for stack in stacks]


def in_this_thread(hook: Callable[..., Any]) -> Callable[..., Any]:
    """A hook that other threads pass by, since they may use the network while this one waits its turn."""
    thread = threading.get_ident()
    return lambda *arguments: hook(*arguments) if threading.get_ident() == thread else None


def _token_limit(network: Any, tokenizer: Any) -> int:
    positions = getattr(network.config.get_text_config(), "max_position_embeddings", None) or 0  # XLNet's is -1
    # RoBERTa and its kin number positions from just after the padding index.
    table = getattr(getattr(network.base_model, "embeddings", None), "position_embeddings", None)
    unused = 0 if getattr(table, "padding_idx", None) is None else table.padding_idx + 1  # type: ignore[union-attr]
    stated = [limit for limit in (positions - unused, tokenizer.model_max_length) if 0 < limit < NO_LIMIT]
    return min(stated, default=_LONGEST_INPUT)


def _reworded(text: Tokenised) -> Tokenised:
    """The same frame of special tokens, with the first word's token in place of every other."""
    codes = text.codes.clone()
    codes[text.is_word, 0] = codes[text.is_word, 0][0].clone()
    return replace(text, codes=codes)
