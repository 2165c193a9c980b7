"""Hashes that tell models apart: one of the weights, and one of the settings, tokenizer, class names and code.

The second covers whatever can be reached from the model, so it may differ between two that behave alike. Installed
code counts by its name and version. It cannot see a file or an environment variable that `forward` reads as it runs.
"""

import dis
import hashlib
import sys
import sysconfig
import uuid
import zlib
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import chain
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from heedmap.models.core.weights import fetched, plain_tensors, stored_tensors

SAMPLED_WEIGHTS = 256  # of each tensor, to see whether a loaded model has been changed
MOST_OBJECTS = 3_000_000
INSTALLED = tuple(sysconfig.get_path(place) for place in ("stdlib", "purelib", "platlib"))
# Attributes that say where a model came from or how it has been used, by the package whose objects have them.
IN_PASSING = {
    "heedmap": {
        *("name", "source", "token", "methods", "is_wrapped", "example"),
        *("_hashed", "_tested", "_confirmed"),
    },
    "bitsandbytes": {"idx", "is_training", "CB"},
    "torch": {"training", "_hf_hook"},
    "torch_geometric": {"inspector", "_fused_user_args", "_user_args", "_edge_user_args"},
    "transformers": {"name_or_path", "_name_or_path", "init_kwargs", "deprecation_warnings", "rope_deltas"},
}


def checksums_of(network: nn.Module, *, whole: bool) -> list[int]:
    """Far quicker than the hash. They come from the values, since a fused optimiser's writes leave no other trace.

    The sum of all the bits sees a change to a single weight. It is blind to weights that were reordered, negated or
    doubled, which a sample of them shows. Offloaded weights cannot be trained, and have none.
    """
    checksums = []
    present = (tensor for tensor in chain(network.parameters(), network.buffers()) if not tensor.is_meta)
    for tensor in chain.from_iterable(map(plain_tensors, present)):
        bits = tensor.reshape(-1).view(torch.int32 if tensor.element_size() >= 4 else torch.uint8)
        checksums.append(zlib.crc32(bits[:: len(bits) // SAMPLED_WEIGHTS | 1].cpu().numpy().tobytes()))
        if whole:
            checksums.append(int(bits.sum(dtype=torch.int32)))
    return checksums


def weights_hash(network: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(stored_tensors(network).items()):
        digest.update(name.encode())
        for plain in plain_tensors(fetched(network, name) if tensor.is_meta else tensor):
            digest.update(plain.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def setup_hash(model: object, network: nn.Module) -> str:
    """Equal for equal models, in any process. It is new each time for a model that cannot be read through."""
    digest, waiting = hashlib.sha256(), list[Any]([model])
    # Each object is numbered, and is kept so that its id passes to no other.
    seen = {id(tensor): (at, tensor) for at, tensor in enumerate(stored_tensors(network).values())}
    try:
        for _ in range(MOST_OBJECTS):
            if not waiting:
                return digest.hexdigest()
            value = waiting.pop()
            if value is None or isinstance(value, str | bytes | int | float | complex):
                digest.update(value if isinstance(value, bytes) else f"{value!a},".encode())
            elif isinstance(value, tuple):  # whether two equal ones are the same object is chance
                waiting += [*value, len(value)]
            elif id(value) in seen:
                waiting.append(seen[id(value)][0])
            else:
                seen[id(value)] = len(seen), value
                waiting.append(tuple(_parts(value)))
    except Exception:  # the user's own objects raise every kind
        pass
    return uuid.uuid4().hex


def _parts(value: Any) -> Iterator[object]:
    if isinstance(value, Tensor):
        yield str(value.dtype), tuple(value.shape)
        yield value.detach().cpu().to_dense().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
    elif isinstance(value, np.ndarray):
        yield value.shape, value.tolist() if value.dtype == object else value.tobytes()
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names, value.co_consts
    elif isinstance(value, MethodType):
        yield value.__func__, value.__self__
    elif isinstance(value, FunctionType):
        yield from _function_parts(value)
    elif isinstance(value, type | ModuleType):
        yield from _namespace_parts(value)
    elif hasattr(type(value), "no_truncation"):  # a fast tokenizer, on which each call writes its truncation
        text = value.to_str()
        yield text[text.index('"added_tokens"') :]
    elif isinstance(value, set | frozenset):
        yield from sorted(value, key=repr)
    elif not isinstance(value, torch.device):
        yield from _object_parts(value)


def _object_parts(value: Any) -> Iterator[object]:
    kind: type = type(value)
    yield kind
    if isinstance(value, dict | MappingProxyType | list):
        yield from value if isinstance(value, list) else value.items()
    elif not getattr(value, "__dict__", None) or hasattr(value, "func"):
        try:  # as pickle sees it
            yield value.__reduce_ex__(4)
        except TypeError:  # a lock or an open file
            return
    for name, part in sorted(getattr(value, "__dict__", {}).items()):
        if name not in _working_state(kind):
            yield name, tuple(part.values()) if name.endswith("_hooks") else part  # hooks are numbered as they come


def _function_parts(function: FunctionType) -> Iterator[object]:
    yield function.__qualname__, tuple(cell.cell_contents for cell in function.__closure__ or ())
    if (release := _release(function.__globals__.get("__name__", ""))) is None:
        yield function.__code__, function.__defaults__, function.__kwdefaults__
        yield from (function.__globals__.get(name) for name in _globals_read(function.__code__))
    yield release


def _namespace_parts(namespace: type | ModuleType) -> Iterator[object]:
    is_class = isinstance(namespace, type)
    if (release := _release(namespace.__module__ if is_class else namespace.__name__)) is not None:
        yield namespace.__name__, release
        return
    yield getattr(namespace, "__bases__", ())
    for name, part in vars(namespace).items():
        if callable(part) or not name.startswith(("__", "_abc")):
            yield name, getattr(part, "fget", getattr(part, "__func__", part))  # a property's or a static method's


def _globals_read(code: CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _globals_read(inner)


@lru_cache(maxsize=1024)
def _working_state(kind: type) -> set[str]:
    """The attributes that running an object changes, such as the last attention weights that `forward` keeps."""
    forward = getattr(getattr(kind, "forward", None), "__code__", None)
    names = {step.argval for step in dis.get_instructions(forward) if step.opname == "STORE_ATTR"} if forward else set()
    for parent in kind.__mro__:
        names |= IN_PASSING.get(parent.__module__.partition(".")[0], set())
        names |= {name for name, part in vars(parent).items() if isinstance(part, cached_property)}
    return names


def _release(module: str) -> str | None:
    """The name and version of an installed package, or None for the user's own code."""
    name = module.partition(".")[0]
    package = sys.modules.get(name)
    file = getattr(package, "__file__", None)
    if name == "heedmap" or (
        name != "__main__" and file.startswith(INSTALLED) if file else name in sys.stdlib_module_names
    ):
        return f"{name} {vars(package).get('__version__', '') if package else ''}"
    return None
