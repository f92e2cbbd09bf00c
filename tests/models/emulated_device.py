"""A second torch device that computes on the CPU, refuses to mix with it, and notes when the host would wait.

Importing this registers the device for good, so only a process of its own may do so.
"""

from threading import current_thread, main_thread

import torch
from torch.utils import _pytree as trees
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

NAME = "card"
WAITS = []  # the operations that a GPU's host would have had to wait for
_aten = torch.ops.aten
_BY_INDEX = {
    _aten.index.Tensor,
    _aten.index_put.default,
    _aten.index_put_.default,
    _aten._index_put_impl_.default,
}
_MAY_MIX = {_aten.copy_.default, _aten._has_compatible_shallow_copy_type.default}
_READS_A_VALUE = {_aten._local_scalar_dense.default, _aten.nonzero.default}


class Backend(_DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


_setup_privateuseone_for_python_backend(NAME, Backend())
torch.autograd.set_multithreading_enabled(False)


class Remote(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = {
            "strides": values.stride(),
            "storage_offset": values.storage_offset(),
            "dtype": values.dtype,
        }
        tensor = cls._make_wrapper_subclass(cls, values.shape, device=f"{NAME}:0", **layout)
        tensor.values_here = values
        return tensor

    def tolist(self):
        return self.cpu().tolist()

    def __tensor_flatten__(self):
        return ["values_here"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return Remote(parts["values_here"])

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        operands = trees.tree_leaves((args[:1] + args[2:] if operation in _BY_INDEX else args, kwargs))
        if operation not in _MAY_MIX and any(
            _on_host(each) and each.dim() and each.numel() for each in operands
        ):
            raise RuntimeError(f"{operation} mixes the device with the CPU")
        target = kwargs.get("device")
        comes_home = (target and target.type == "cpu") or (
            operation is _aten.copy_.default and _on_host(args[0])
        )
        indices = [each for each in args[1] if each is not None] if operation in _BY_INDEX else []
        if (
            comes_home
            or operation in _READS_A_VALUE
            or any(_on_host(i) or i.dtype == torch.bool for i in indices)
        ):
            WAITS.extend([str(operation)] * (current_thread() is main_thread()))  # loaders may wait
        plain_args, plain_kwargs = trees.tree_map_only(cls, _values, (args, kwargs))
        result = operation(*plain_args, **plain_kwargs | ({"device": "cpu"} if target else {}))
        if comes_home or result is None:
            return result
        return return_and_correct_aliasing(
            operation, args, kwargs, trees.tree_map_only(torch.Tensor, cls, result)
        )


def _on_host(value):
    return isinstance(value, torch.Tensor) and not isinstance(value, Remote)


def _values(tensor):
    return getattr(tensor, "values_here", tensor)


def _copy(source, target, non_blocking=False):
    _values(target).copy_(_values(source))
    return target


def _maker(operation):
    return lambda *args, **kwargs: Remote(operation(*args, **kwargs | {"device": "cpu", "pin_memory": None}))


_library = torch.library.Library("aten", "IMPL")
_library.impl("_copy_from", _copy, "PrivateUse1")
for _operation in (
    *(_aten.empty.memory_format, _aten.empty_strided.default),
    *(_aten.arange.default, _aten.arange.start, _aten.arange.start_step),
):
    _library.impl(_operation, _maker(_operation), "PrivateUse1")
