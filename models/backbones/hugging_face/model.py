"""A Hugging Face network whose attention goes through a probe, whether it reads text or pictures.

transformers lets a program register its own attention function. Ours is set while a model is in use, and passes each
map to an observer. The few architectures that never call it have their softmax captured instead.
"""

import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from itertools import cycle
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import eager_mask

from heedmap.attribution import kernels
from heedmap.attribution.errors import InputError, is_out_of_memory
from heedmap.attribution.probe import ATTENTION, HEAD_OUTPUT, Probe, Site
from heedmap.models.backbones.hugging_face.layers import Layers, find_layers, probed_layers
from heedmap.models.backbones.module.capture import Capture, Softmax
from heedmap.models.core.device import device_of, precise
from heedmap.models.core.weights import is_offloaded, quantised_layers, refetching, rounds_activations
from heedmap.models.networks.layers import CROSS, ENCODER

_HALF_PRECISION = (
    "The model runs in half precision, so small values are mostly rounding. For finer ones, wrap it in float32."
)
_EIGHT_BITS = "The model rounds its activations to 8 bits, so small values are mostly rounding."
# These never call transformers' attention interface, and form one plain softmax over the tokens in each layer.
_CAPTURED = ("bloom", "deberta", "deberta-v2", "gpt_neo", "mpnet", "mpt")

IMPLEMENTATION = "heedmap"

Observer = Callable[[nn.Module, Tensor], Tensor]  # an attention module and a value of its own -> what to go on with

_observers: ContextVar[tuple[Observer | None, Observer | None]] = ContextVar("observers", default=(None, None))


class HubModel:
    """What text and vision backbones share. A subclass's self-test sets `sites` and `layers`."""

    def __init__(self, network: Any, name: str) -> None:
        self.network, self.name = network, name
        self.has_encoder = bool(network.config.is_encoder_decoder)
        quantised = quantised_layers(network)
        self.is_quantised, self._is_offloaded = bool(quantised), is_offloaded(network)
        # The coarsest that it computes in. 4-bit layers have a type of their own.
        kinds = [network.dtype, *(getattr(layer, "compute_dtype", None) or network.dtype for layer in quantised)]
        self.precision: torch.dtype = max(kinds, key=lambda kind: torch.finfo(kind).eps)
        # Where activations are rounded too, as by LLM.int8(), the rest of a pass sways them. Only a text that is read
        # whole and alone gets the output that its owner would see.
        self.reads_alone = any(map(rounds_activations, quantised))
        is_half = torch.finfo(self.precision).bits < 32
        self.warnings: Sequence[str] = [_EIGHT_BITS] if self.reads_alone else [_HALF_PRECISION] if is_half else []
        self.sites: Mapping[str, Sequence[Site]] = {}  # an attention module's path -> its site at each call of a pass
        self.layers: Layers = {}  # those that patching and the lens can reach
        self.is_causal = False  # in its top stack, a position sees only those before it
        self.is_captured = network.config.model_type in _CAPTURED
        self._owners_attention: Mapping[str, str] | None = None  # while ours stands in for it

    @property
    def device(self) -> torch.device:
        return device_of(self.network)

    @contextmanager
    def prepared(self) -> Iterator[None]:
        """With our attention function in place of the model's own."""
        with ExitStack() as changes:
            if self.sites and not self.is_captured:
                self._owners_attention = changes.enter_context(attention_set_to(self.network, IMPLEMENTATION))
                changes.callback(setattr, self, "_owners_attention", None)
            yield

    def as_owned(self) -> AbstractContextManager[object]:
        """With the attention code that the model came with."""
        return attention_set_to(self.network, self._owners_attention) if self._owners_attention else nullcontext()

    @contextmanager
    def probed(self, probe: Probe | Observer | None) -> Iterator[None]:
        """For this thread's passes in the block: the values at the network's sites go through `probe`."""
        keeps_graph = self._is_offloaded and torch.is_grad_enabled()
        with kernels.fastest(), self._sites_probed(probe), refetching(self.network) if keeps_graph else nullcontext():
            yield

    def find_sites(
        self, trial: Callable[[Observer], object], lengths: Collection[int], top_stack: str
    ) -> dict[str, list[Site]]:
        """From the modules that call our attention function in `trial`, whose maps must have sides among `lengths`."""
        calls: list[tuple[nn.Module, Tensor]] = []

        def observer(module: nn.Module, weights: Tensor) -> Tensor:
            calls.append((module, weights))
            return weights

        with attention_set_to(self.network, IMPLEMENTATION):
            trial(observer)
        paths = {module: path for path, module in self.network.named_modules()}
        encoder = set(self.network.get_encoder().modules()) if self.has_encoder else set()
        sites: dict[str, list[Site]] = {}
        latest: dict[str, int] = {}
        for module, weights in calls:
            path = paths[module]
            is_cross = re.search("cross|encoder_attn|encdec", path, re.IGNORECASE)
            stack = ENCODER if module in encoder else CROSS if is_cross else top_stack
            if weights.dim() != 4 or not set(weights.shape[2:]) <= set(lengths):
                return {}  # its maps are over something else than the tokens
            number = re.search(r"\.(\d+)\.", path)
            latest[stack] = max(int(number[1]) if number else 0, latest.get(stack, -1) + 1)
            sites.setdefault(path, []).append(Site(ATTENTION, stack, latest[stack]))
            if stack == top_stack:
                self.is_causal = not weights[..., 0, 1:].any()
        return sites

    def find_layers(self, trial: Callable[[], object]) -> None:
        """From a plain pass of one row, once `sites` are known. A model with none is still explained."""
        with suppress(Exception):  # other people's models raise every kind
            self.layers = find_layers(self.network, self.sites, trial) if self.sites else {}

    def matches(self, ours: Tensor, own: Tensor) -> bool:
        """Whether our output is the model's own, as far as its precision tells."""
        share = 5e-2 if self.is_quantised or torch.finfo(self.precision).bits < 32 else 1e-4
        size = own.nan_to_num(0, 0, 0).abs().max().clamp(min=0.1).item()
        return ours.shape == own.shape and torch.allclose(ours, own, rtol=0, atol=share * size)

    def floats_per_row(self, positions: int) -> int:
        """Roughly how many activations one forward pass keeps. A row that must be read alone fills any pass."""
        if self.reads_alone:
            return sys.maxsize
        config = self.network.config.get_text_config(decoder=True)
        per_position = 12 * getattr(config, "hidden_size", 768) + getattr(config, "num_attention_heads", 8) * positions
        return positions * per_position * getattr(config, "num_hidden_layers", 12)

    def _sites_probed(self, probe: Probe | Observer | None) -> AbstractContextManager[object]:
        if isinstance(probe, Probe) and probe.kind != ATTENTION:
            return self._activations_probed(probe)
        observer = self._observer(probe, ATTENTION) if isinstance(probe, Probe) else probe and self._at_home(probe)
        if observer and self.is_captured:
            return Capture(self.network, lambda call: observer(call.module, call.weights))
        return _observed(observer)

    @contextmanager
    def _activations_probed(self, probe: Probe) -> Iterator[None]:
        on_output = self._observer(probe, HEAD_OUTPUT)

        def by_head(call: Softmax, output: Tensor) -> Tensor:
            return on_output(call.module, output.reshape(*call.weights.shape[:-1], -1)).reshape(output.shape)

        heads: AbstractContextManager[object]
        if probe.kind == HEAD_OUTPUT and self.is_captured:
            heads = Capture(self.network, lambda call: call.weights, by_head)
        else:
            heads = _observed(None, on_output if probe.kind == HEAD_OUTPUT else None)
        with heads, probed_layers(self.network, self.layers, probe):
            yield

    def _observer(self, probe: Probe, kind: str) -> Observer:
        # A module may serve several layers, and all come round again at each step of writing.
        turns = {self.network.get_submodule(path): cycle(sites) for path, sites in self.sites.items()}
        return self._at_home(lambda module, value: probe(next(turns[module])._replace(kind=kind), value))

    def _at_home(self, observer: Observer) -> Observer:
        """It sees every value on the inputs' device, wherever the layer runs."""
        home = self.device
        return lambda module, value: observer(module, value.to(home)).to(value.device)


@contextmanager
def attention_set_to(network: Any, implementation: str | Mapping[str, str]) -> Iterator[Mapping[str, str]]:
    """Gives the implementation that each part of the network had, and goes back to those afterwards."""
    config = network.config
    parts = {"": config} | {name: part for name in config.sub_configs if (part := getattr(config, name, None))}
    # transformers has a public way to set it, and none to read it.
    before = {name: part._attn_implementation or config._attn_implementation for name, part in parts.items()}
    network.set_attn_implementation(implementation)
    try:
        yield before
    finally:
        network.set_attn_implementation(before)


@contextmanager
def failure_reported(what: str) -> Iterator[None]:
    """Other people's models, and the libraries that read them, raise every kind of error, bare Exception among them."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        raise InputError(f"{what}: {cause_of(error)}.") from error


def cause_of(error: Exception) -> str:
    """An error in one line, for a message."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300].rstrip('.')}"


@contextmanager
def quietly() -> Iterator[None]:
    """Without transformers' warnings, for work that finds out the same things and reports them itself."""
    before = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(before)


@contextmanager
def _observed(observer: Observer | None, on_output: Observer | None = None) -> Iterator[None]:
    """Send this thread's attention maps through `observer`, and the heads' outputs through `on_output`.

    With no `observer`, attention is fused and forms no maps.
    """
    token = _observers.set((observer, on_output))
    try:
        yield
    finally:
        _observers.reset(token)


def _attention(
    module: nn.Module,
    query: Tensor,  # [batch, head, position, width], as are key and value
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,  # additive, [batch, 1, query, key]
    scaling: float | None = None,
    position_bias: Tensor | None = None,
    softcap: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    scaling = query.shape[-1] ** -0.5 if scaling is None else scaling
    if (sharing := query.shape[1] // key.shape[1]) > 1:  # grouped-query attention
        key, value = key.repeat_interleave(sharing, dim=1), value.repeat_interleave(sharing, dim=1)
    bias = attention_mask
    if position_bias is not None:
        bias = position_bias if bias is None else position_bias + bias
    observer, on_output = _observers.get()
    if observer is None and softcap is None:
        output = functional.scaled_dot_product_attention(query, key, value, attn_mask=bias, scale=scaling)
    else:
        logits = precise(query @ key.transpose(-2, -1) * scaling)
        if softcap is not None:
            logits = (logits / softcap).tanh() * softcap
        weights = (logits if bias is None else logits + bias).softmax(dim=-1)
        output = (observer(module, weights) if observer else weights).to(value.dtype) @ value
    output = on_output(module, output) if on_output else output
    return output.transpose(1, 2).contiguous(), None


AttentionInterface.register(IMPLEMENTATION, _attention)
# Without a mask function of the same name, transformers silently drops padding and causal masks.
AttentionMaskInterface.register(IMPLEMENTATION, eager_mask)
