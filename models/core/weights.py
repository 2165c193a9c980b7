"""Reading weights that are not plain tensors in memory: those that are quantised, and those that are offloaded.

accelerate leaves an offloaded weight on the meta device, and fetches it for the time that its module runs.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import accumulate, chain

import torch
from torch import Tensor, nn

from heedmap.attribution.errors import InputError


def is_offloaded(network: nn.Module) -> bool:
    return any(weight.is_meta for weight in network.parameters())


def quantised_layers(network: nn.Module) -> list[nn.Module]:
    """Those that hold codes in place of their weights' values, whichever library made them."""

    def holds_codes(weight: Tensor) -> bool:
        is_narrow = weight.element_size() == 1 or not (weight.is_floating_point() or weight.is_complex())
        return is_narrow or hasattr(weight, "quant_state") or hasattr(weight, "__tensor_flatten__")

    def weights(layer: nn.Module) -> Iterator[Tensor]:
        buffers = (buffer for name, buffer in layer.named_buffers(recurse=False) if "weight" in name)
        return chain(layer.parameters(recurse=False), buffers)

    return [layer for layer in network.modules() if any(map(holds_codes, weights(layer)))]


def rounds_activations(layer: nn.Module) -> bool:
    """Whether a layer is one of bitsandbytes' or torchao's that quantise their inputs as well."""
    of_torchao = getattr(getattr(layer, "weight", None), "act_quant_kwargs", None)
    return type(layer).__name__ == "Linear8bitLt" or of_torchao is not None


def stored_tensors(network: nn.Module) -> dict[str, Tensor]:
    """All that the network has learned, by name, with the scales that give a quantised weight's codes their values."""
    if not quantised_layers(network):
        return network.state_dict(keep_vars=True)
    # On some processors, `state_dict` rewrites 4-bit weights.
    tensors: dict[str, Tensor] = dict(chain(network.named_parameters(), network.named_buffers()))
    for path, layer in network.named_modules():  # bitsandbytes keeps its scales apart
        if (state := getattr(getattr(layer, "weight", None), "quant_state", None)) is not None:
            tensors |= {f"{path}.{name}": scales for name, scales in state.as_dict(packed=True).items()}
        if (scales := getattr(getattr(layer, "state", None), "SCB", None)) is not None:
            tensors[f"{path}.SCB"] = scales
    return tensors


def plain_tensors(tensor: Tensor) -> list[Tensor]:
    """The tensor itself, or those inside a subclass that wraps others, as torchao's do."""
    if not hasattr(tensor, "__tensor_flatten__"):
        return [tensor.detach()]
    return [plain for name in tensor.__tensor_flatten__()[0] for plain in plain_tensors(getattr(tensor, name))]


def fetched(network: nn.Module, name: str) -> Tensor:
    """A parameter or a buffer with its values, by its dotted name, even if it is offloaded."""
    *path, own = name.split(".")
    modules = list(accumulate(path, getattr, initial=network))
    with ExitStack() as held:
        if getattr(modules[-1], own).is_meta:
            from accelerate.utils import align_module_device  # it offloaded them, so it is installed

            for module in modules:
                held.enter_context(align_module_device(module))
        weight: Tensor = getattr(modules[-1], own)
        if weight.is_meta:
            raise InputError(f"The model's {name} is on the meta device, and cannot be read. Load its weights.")
        return weight.detach()


@contextmanager
def refetching(network: nn.Module) -> Iterator[None]:
    """A backward pass fetches offloaded weights again. Otherwise its graph would hold them all in memory at once."""
    running: list[nn.Module] = []

    def pack(tensor: Tensor) -> Callable[[], Tensor]:
        for name, weight in running[-1].named_parameters(recurse=False) if running else ():
            if not weight.is_meta and weight.untyped_storage().data_ptr() == tensor.untyped_storage().data_ptr():
                return _refetched(running[-1], name, tensor, int(tensor.storage_offset() - weight.storage_offset()))
        return tensor.detach().detach

    with ExitStack() as changes:
        for module in network.modules():
            if any(weight.is_meta for weight in module.parameters(recurse=False)):
                changes.enter_context(module.register_forward_pre_hook(lambda module, _: running.append(module)))
        changes.enter_context(torch.autograd.graph.saved_tensors_hooks(pack, lambda unpacked: unpacked()))
        yield


def _refetched(module: nn.Module, name: str, view: Tensor, offset: int) -> Callable[[], Tensor]:
    """A function that gives this view of a weight again, and holds none of its memory."""
    shape, strides = view.shape, view.stride()

    def again() -> Tensor:
        weight = fetched(module, name)
        return weight.as_strided(shape, strides, weight.storage_offset() + offset)

    return again
