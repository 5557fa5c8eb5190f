"""Which calls can be written as operators that have lowerings, and how."""

import functools
import operator
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._decomp import decomposition_table
from torch._ops import OpOverload, OpOverloadPacket

from jitfuse import _C

#: All that their functions do goes through the dispatcher.
BINDINGS = ("torch", "torch._C._nn", "torch._C._linalg", "torch._C._special", "torch._C._fft", "_operator")
WRAPPERS = ("torch.functional", "torch.nn.functional", "torch._tensor", "einops.einops")
VIEWS = ("T", "mT", "H", "mH", "real", "imag")

#: Beside every `_backward` and `_copy`: what ATen turns users' calls into, and so export and make_fx record.
INNER_FORMS = {
    "_native_batch_norm_legit",
    "_native_batch_norm_legit_functional",
    "_native_batch_norm_legit_no_training",
    "_fused_rms_norm",
    "_reshape_alias",
    "_safe_softmax",
    "_softmax_backward_data",
    "_log_softmax_backward_data",
    "_unsafe_index",
    "_unsafe_index_put",
    "_unsafe_view",
    "log_sigmoid_forward",
    "native_batch_norm",
    "nll_loss_forward",
    "nll_loss2d_forward",
    "unsafe_split",
    "unsafe_split_with_sizes",
}
OWN_KERNELS = (DispatchKey.CPU, DispatchKey.CUDA, DispatchKey.AutocastCPU, DispatchKey.AutocastCUDA)


@functools.cache
def is_lowered(op: OpOverload | tuple[str, str]) -> bool:
    name, overload = op if isinstance(op, tuple) else (op._schema.name, op._schema.overload_name)
    return torch._C._dispatch_has_kernel(f"{name}.{overload}".rstrip(".")) and _C.is_lowered(name, overload)


@functools.cache
def decomposition_of(op: OpOverload) -> Callable[..., Any] | None:
    """Of an operator without a lowering: eager's own, or else PyTorch's reference for an inner form."""
    if op.namespace != "aten" or is_lowered(op) or not torch._C._dispatch_has_kernel(op.name()):
        return None
    has = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, op.name())
    if has(DispatchKey.CompositeImplicitAutograd) and not any(map(has, OWN_KERNELS)):
        return functools.partial(op._op_dk, DispatchKey.CompositeImplicitAutograd)
    name = op.overloadpacket.__name__
    is_inner = name in INNER_FORMS or name.endswith(("_backward", "_copy"))
    return decomposition_table.get(op) if is_inner and not op._schema.is_mutable else None


def is_binding(function: Any) -> bool:
    """Of one operator, as a rule."""
    if isinstance(function, types.BuiltinFunctionType):
        return function.__module__ in BINDINGS
    return isinstance(function, OpOverloadPacket | types.MethodDescriptorType)


def only_calls_operators(function: Any) -> bool:
    return is_binding(function) or getattr(function, "__module__", None) in WRAPPERS


def one_by_one(name: str, *lists: Any, **keywords: Any) -> list[Tensor] | None:
    """The function `torch._foreach_<name>`."""
    stem, suffix = name.rstrip("_"), "_" * name.endswith("_")
    results = []
    for at in range(next(len(each) for each in lists if isinstance(each, list | tuple))):
        given = [each[at] if isinstance(each, list | tuple) else each for each in lists]
        if stem == "norm":
            results.append(torch.linalg.vector_norm(*given, **keywords))
        elif stem in ("addcmul", "addcdiv") and len(given) == 4:
            results.append(getattr(given[0], name)(*given[1:3], value=given[3]))
        elif not isinstance(given[0], Tensor):
            results.append(getattr(operator, name)(*given))
        else:
            method = {"maximum": "clamp_min", "minimum": "clamp_max"}.get(stem, stem) + suffix
            results.append(getattr(given[0], method)(*given[1:], **keywords))
    return None if suffix else results
