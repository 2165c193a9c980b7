"""Hooks and other changes go on a throwaway copy of a network, so the shared one is never touched."""

from types import MethodType

from torch import nn
from torch_geometric.nn import MessagePassing


def replica(network: nn.Module) -> nn.Module:
    """New modules around the same parameters. It is cheap enough to make for every pass."""
    twins: dict[int, nn.Module] = {}

    def twin_of(module: nn.Module) -> nn.Module:
        if id(module) not in twins:
            twin = twins[id(module)] = object.__new__(type(module))
            state = {name: value.copy() if isinstance(value, dict) else value for name, value in vars(module).items()}
            state["_modules"].update({name: twin_of(one) for name, one in module._modules.items() if one is not None})
            for name, value in state.items():  # PyG's Explainer leaves `propagate` bound to the layer that it ran on
                if isinstance(value, MethodType) and value.__self__ is module:
                    state[name] = MethodType(value.__func__, twin)
            if state.get("cached"):  # such a layer would go on using the first graph that it saw
                state |= dict.fromkeys(name for name in state if name.startswith("_cached")) | {"cached": False}
            vars(twin).update(state)
        return twins[id(module)]

    return twin_of(network)


def with_scaled_weights(network: nn.Module, factor: float) -> nn.Module:
    twin = replica(network)
    for module in twin.modules():
        own = module.named_parameters(recurse=False)
        module._parameters.update({name: nn.Parameter(weight * factor, requires_grad=False) for name, weight in own})
    return twin


def message_layers(network: nn.Module) -> list[MessagePassing]:
    return [module for module in network.modules() if isinstance(module, MessagePassing)]
