"""Finding a Hugging Face network's layers and MLPs, and probing them, for patching and the lens.

Architectures name their modules in many ways, so one pass is watched. A module counts as a layer or an MLP only if its
output is seen to go where that of one must.
"""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from heedmap.attribution.probe import MLP, RESIDUAL, Probe, Site
from heedmap.models.core.device import device_of
from heedmap.models.networks.layers import CROSS

_FEED_FORWARD = re.compile(r"mlp|ff|feed_?forward|fc2|dense|moe", re.IGNORECASE)
_MIXES_POSITIONS = re.compile(r"att(n|ention)|mixer", re.IGNORECASE)

Layers = Mapping[str, Site]  # a module's path -> the site that its output is
_Wrapper = Callable[..., Any]  # (a module's own forward, *its arguments) -> its output


def find_layers(network: nn.Module, attention: Mapping[str, Sequence[Site]], trial: Callable[[], object]) -> Layers:
    """The lists of modules that hold the attention, if `trial` shows each to be a chain. Then their MLPs, if all show.

    A layer must run once and read exactly what the one before it gave.
    """
    stacks = {
        found[1]: sites[0].stack
        for path, sites in attention.items()
        if sites[0].stack != CROSS and (found := re.match(r"(.+?)\.\d+\.", path))
    }
    if len(set(stacks.values())) < len(stacks):
        return {}  # one stack in several lists, whose numbers would clash
    chains = {
        stack: [f"{home}.{name}" for name, _ in network.get_submodule(home).named_children()]
        for home, stack in stacks.items()
    }
    inner = [path for path, _ in network.named_modules() if path.startswith(tuple(f"{home}." for home in stacks))]
    flow = _Flow()
    with _wrapped(network, {path: partial(flow.watch, path) for path in inner}):
        trial()
    if not all(flow.is_chain(chain) for chain in chains.values()):
        return {}
    layers = {path: Site(RESIDUAL, stack, depth) for stack, chain in chains.items() for depth, path in enumerate(chain)}
    mlps = {flow.mlp_of(path): site._replace(kind=MLP) for path, site in layers.items()}
    return layers if "" in mlps else layers | mlps


@contextmanager
def probed_layers(network: nn.Module, layers: Layers, probe: Probe) -> Iterator[None]:
    """For this thread's passes in the block: the layers and their MLPs go through `probe`."""
    shape, home = torch.Size(), device_of(network)  # the probe sees every value there, wherever the layer runs

    def at_home(output: Any) -> Any:
        return output.to(home) if isinstance(output, Tensor) else type(output)([output[0].to(home), *output[1:]])

    def layer(site: Site, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        nonlocal shape
        shape = _states_among(args, kwargs).shape
        return probe.layer(site, lambda: at_home(forward(*args, **kwargs)), shape[0])

    def mlp(site: Site, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Tensor:
        output = forward(*args, **kwargs)
        return probe(site, at_home(output).reshape(shape)).reshape(output.shape).to(output)  # OPT runs rows together

    with _wrapped(network, {path: partial(mlp if site.kind == MLP else layer, site) for path, site in layers.items()}):
        yield


@dataclass
class _Flow:
    """What each module took and gave in one pass, at the last position alone."""

    calls: Counter[str] = field(default_factory=Counter)
    taken: dict[str, Tensor] = field(default_factory=dict)
    given: dict[str, Tensor] = field(default_factory=dict)  # in the order in which the modules ended
    shapes: dict[str, torch.Size] = field(default_factory=dict)
    in_tuples: set[str] = field(default_factory=set)

    def watch(self, path: str, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self.calls[path] += 1
        if (states := _states_among(args, kwargs)) is not None and states.dim() > 1 and states.numel():
            self.taken[path] = _last_vector(states)
        output = forward(*args, **kwargs)
        states = output[0] if isinstance(output, tuple | list) and output else output
        if isinstance(states, Tensor) and states.dim() > 1 and states.numel():
            self.given[path], self.shapes[path] = _last_vector(states), states.shape
            if states is not output:
                self.in_tuples.add(path)
        return output

    def is_chain(self, chain: Sequence[str]) -> bool:
        if not all(self.calls[path] == 1 and path in self.given and path in self.taken for path in chain):
            return False
        shape = self.shapes[chain[0]]
        is_batch_first = len(shape) == 3 and shape[0] <= shape[1]  # a trial has fewer rows than positions
        return is_batch_first and all(
            self.shapes[later] == shape and torch.equal(self.given[earlier], self.taken[later])
            for earlier, later in pairwise(chain)
        )

    def mlp_of(self, layer: str) -> str:
        """The last feed-forward module whose output is seen to be added to the states. Empty if there is none."""
        result = self.given[layer]
        own = [path for path in self.given if path.startswith(f"{layer}.")]
        vectors = [seen[path] for seen in (self.taken, self.given) for path in (layer, *own) if path in seen]
        states = torch.stack([vector for vector in vectors if vector.shape == result.shape]).double()
        # Where attention and the MLP run side by side, both are added to the layer's input at once.
        before = torch.cat([states, states + self.taken[layer]])
        for path in reversed(own):
            name = path.removeprefix(layer)
            fits = self.shapes[path].numel() == self.shapes[layer].numel() and self.given[path].shape == result.shape
            if not (fits and self.calls[path] == 1 and _FEED_FORWARD.search(name)) or _MIXES_POSITIONS.search(name):
                continue
            added = self.given[path].double()
            rounding = 2 * torch.finfo(result.dtype).eps * states.norm(dim=1)
            is_sum = (
                torch.cdist(states, before + added, compute_mode="donot_use_mm_for_euclid_dist") <= rounding[:, None]
            )
            if path not in self.in_tuples and is_sum[rounding < added.norm() / 2].any():
                return path
        return ""


@contextmanager
def _wrapped(network: nn.Module, wrappers: Mapping[str, _Wrapper]) -> Iterator[None]:
    """A hook cannot keep a module from running, so `forward` itself is wrapped. Other threads pass the wrapper by."""
    thread = threading.get_ident()

    def call(wrapper: _Wrapper, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return wrapper(forward, *args, **kwargs) if threading.get_ident() == thread else forward(*args, **kwargs)

    with ExitStack() as changes:
        for path, wrapper in wrappers.items():
            module = network.get_submodule(path)
            if "forward" in vars(module):
                changes.callback(setattr, module, "forward", module.forward)
            else:
                changes.callback(delattr, module, "forward")
            module.forward = partial(call, wrapper, module.forward)
        yield


def _states_among(args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    first = args[0] if args else kwargs.get("hidden_states")
    return first if isinstance(first, Tensor) and first.is_floating_point() else None


def _last_vector(states: Tensor) -> Tensor:
    return states[(-1,) * (states.dim() - 1)].detach().to("cpu", copy=True)
