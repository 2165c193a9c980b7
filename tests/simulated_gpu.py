"""A second device, whose numbers are in main memory. It refuses what either a CUDA GPU or Apple's would refuse.

That is tensors of two devices in one operation, NumPy, and double precision. It says nothing about kernels or speed.

Importing this makes it torch's accelerator for the rest of the process, so `test_other_machines.py` gives it to a
second pytest, as a plugin. torch's interfaces for it are private.
"""

import copy
from functools import partial

import torch
from torch import Tensor
from torch.utils import backend_registration

from heedmap.models.core import device as devices

NAME = "simulated"
aten = torch.ops.aten
_CPU = torch.device("cpu")
_INDEXING = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}
_RECURRENT = [f"{cell}.{form}" for cell in ("lstm", "gru", "rnn_tanh", "rnn_relu") for form in ("input", "data")]
_default_generator = torch.Generator()
_generators = {}  # by address, since an operation is given another object for the same generator


class _Module(backend_registration._DummyBackendModule):
    """What `torch.cuda` and `torch.mps` are to their devices."""

    def get_rng_state(self, device=None):
        return _default_generator.get_state()

    def set_rng_state(self, state, device=None):
        _default_generator.set_state(state)

    def manual_seed_all(self, seed):
        _default_generator.manual_seed(seed)

    def get_amp_supported_dtype(self):
        return [torch.bfloat16]


backend_registration._setup_privateuseone_for_python_backend(NAME, _Module())
DEVICE = torch.device(NAME, 0)


class OnDevice(Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        if held.dtype == torch.float64:
            raise TypeError("The simulated GPU has no float64.")
        layout = {"layout": held.layout} if held.is_sparse else {"strides": held.stride()}
        self = Tensor._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=DEVICE, **layout)
        self.held = held
        return self

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, *args, **kwargs or {})

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("Cannot convert a tensor on the simulated GPU to NumPy.")
        return self.held.numpy()

    # The rest give what a plain tensor has, and a subclass loses.
    def tolist(self):
        return self.held.tolist()

    def data_ptr(self):
        return self.held.data_ptr()

    def __format__(self, spec):
        return format(self.held, spec)

    def __repr__(self):
        return f"OnDevice({self.held})"

    def __deepcopy__(self, memo):
        twin = OnDevice(self.held.clone()).requires_grad_(self.requires_grad)
        vars(twin).update(copy.deepcopy({key: value for key, value in vars(self).items() if key != "held"}, memo))
        return twin


class Generator(torch.Generator):
    """It draws what the CPU's would, so that random results can be compared too."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = torch.device(device)
        _generators[self._cdata] = self

    @property
    def device(self):
        return self._device


def _run(operation, *args, **kwargs):
    """One operation, on the tensors that are held."""
    there, here = {}, []

    def held(value):
        if type(value) is OnDevice:
            there[id(value.held)] = value
            return value.held
        if isinstance(value, list | tuple):
            return [held(one) for one in value]
        if isinstance(value, Tensor) and value.dim():  # a single number may come from the CPU
            here.append(value)
        return value

    def placed(value):
        if isinstance(value, Tensor):
            if (given := there.get(id(value))) is None or operation.is_view:
                return OnDevice(value)
            if given.shape != value.shape or not (value.is_sparse or given.stride() == value.stride()):
                given.data = OnDevice(value)
            return given
        return type(value)(map(placed, value)) if isinstance(value, list | tuple) else value

    plain, keywords = held(args), {key: held(value) for key, value in kwargs.items()}
    if operation is aten._copy_from.default:
        plain[1].copy_(plain[0])
        return args[1]
    if operation is aten.copy_.default:
        plain[0].copy_(plain[1])
        return args[0]
    if operation is aten._pack_padded_sequence.default:
        if type(args[1]) is OnDevice:
            raise RuntimeError("'lengths' argument should be a 1D CPU int64 tensor.")
        steps, sizes = operation(*plain)
        return OnDevice(steps), sizes
    if operation in _INDEXING and type(args[0]) is OnDevice:  # its indices may come from the CPU
        here = [one for one in here if not any(one is index for index in args[1])]
    writes_to_cpu = operation._schema.is_mutable and type(args[0]) is Tensor and "out" not in kwargs
    if there and (here or writes_to_cpu):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {operation} found {NAME} and cpu.")
    if torch.Tag.nondeterministic_seeded in operation.tags:
        if (generator := keywords.get("generator")) is None:
            return placed(_with_default_generator(partial(operation, *plain, **_on_cpu(keywords))))
        if _generators[generator._cdata].device.type != NAME:
            raise RuntimeError(f"Expected a '{NAME}' device type for generator but found 'cpu'.")
    result = operation(*plain, **_on_cpu(keywords))
    if (target := kwargs.get("device")) is None or target.type == NAME:
        return placed(result)
    if operation is aten._to_copy.default and result.dtype == torch.float64:  # Apple's GPU would do the converting
        raise TypeError("The simulated GPU has no float64.")
    return result


def _on_cpu(keywords):
    return keywords | {"device": _CPU} if keywords.get("device") is not None else keywords


def _with_default_generator(draw):
    before = torch.get_rng_state()
    torch.set_rng_state(_default_generator.get_state())
    try:
        return draw()
    finally:
        _default_generator.set_state(torch.get_rng_state())
        torch.set_rng_state(before)


def _recurrent(operation, *args):
    """torch would look for fused cells that the CPU lacks, so the whole layer is run there."""

    def moved(value):
        if isinstance(value, Tensor) and value.is_floating_point():
            if type(value) is not OnDevice:
                raise RuntimeError(f"Expected all tensors to be on the same device, but {operation} found cpu.")
            return value.cpu()
        return [moved(one) for one in value] if isinstance(value, list) else value

    return tuple(one.to(DEVICE) for one in operation(*map(moved, args)))


def _swap(first, second):
    """torch's own refuses a weight that an old graph still holds, which a real move allows."""
    first.__class__, second.__class__ = second.__class__, first.__class__
    first.__dict__, second.__dict__ = second.__dict__, first.__dict__
    torch._C._swap_tensor_impl(first, second)


# Tensors that are made on the device, or from a list, do not pass through `__torch_dispatch__`.
_kernels = torch.library.Library("aten", "IMPL")
for _operation in (aten.empty.memory_format, aten.empty_strided.default, aten._copy_from.default):
    _kernels.impl(_operation, partial(_run, _operation), "PrivateUse1")
for _name in _RECURRENT:
    _cell, _form = _name.split(".")
    _kernels.impl(_name, partial(_recurrent, getattr(getattr(aten, _cell), _form)), "AutogradPrivateUse1")

torch.Generator = Generator
torch.utils.swap_tensors = _swap
torch.__future__.set_swap_module_params_on_conversion(True)  # `weight.data = ...` cannot change a tensor's class
torch.autograd.set_multithreading_enabled(False)
devices.APPLE = NAME
