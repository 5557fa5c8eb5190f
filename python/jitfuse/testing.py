"""Assertions for the tests of programs that use jitfuse."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.jit._fuser import optimized_execution
from torch.utils._pytree import tree_leaves

from jitfuse._copies import SCRIPTED, FreshScript, generators_kept, private_copy, tensors, widened
from jitfuse._counters import counters
from jitfuse._explain import explain
from jitfuse._fx.rehearsal import FreshCompiled, original_of
from jitfuse._settings import configured
from jitfuse._switch import disable, enabled, is_enabled
from jitfuse._torchscript import script

__all__ = ["assert_matches_eager", "assert_values_equal", "describe"]


def describe(results: object, arguments: object) -> dict[str, object]:
    """All that must be exactly as in eager, values aside."""
    everything = tensors(results) + tensors(arguments)
    storages = [t.untyped_storage()._cdata for t in everything]
    return {
        "layouts": [(t.dtype, t.device, t.shape, t.stride(), t.storage_offset()) for t in tensors(results)],
        "aliasing": [storages.index(storage) for storage in storages],
        "identity": [next(i for i, other in enumerate(everything) if other is t) for t in everything],
        "requires_grad": [t.requires_grad for t in tensors(results)],
        "others": [leaf for leaf in tree_leaves(results) if not isinstance(leaf, Tensor)],
    }


def assert_values_equal(got: object, want: object, exact_reference: Callable[[], object]) -> None:
    """Floats are close to eager's, or no further from the float64 result than three times eager's distance.

    That distance is over the elements that are finite on all sides. Any other must be eager's or the float64 result's.
    """
    for at, (ours, theirs) in enumerate(zip(tensors(got), tensors(want), strict=True)):
        try:
            torch.testing.assert_close(ours, theirs, equal_nan=True)
        except AssertionError:
            if not (ours.is_floating_point() or ours.is_complex()):
                raise
            if (ours.shape, ours.dtype, ours.device) != (theirs.shape, theirs.dtype, theirs.device):
                raise
            if not _is_as_accurate(ours.detach(), theirs.detach(), tensors(exact_reference())[at].detach()):
                raise


def _is_as_accurate(ours: Tensor, theirs: Tensor, exact: Tensor) -> bool:
    wide = torch.cdouble if ours.is_complex() else torch.double
    eps = torch.finfo(ours.dtype).eps
    rounded, ours, theirs, exact = (t.to(ours.device, wide) for t in (exact.to(ours.dtype), ours, theirs, exact))
    finite = ours.isfinite() & theirs.isfinite() & exact.isfinite()
    settled = (ours == theirs) | torch.isclose(ours, rounded, rtol=0, atol=0, equal_nan=True)
    near = torch.isclose(ours, theirs, 16 * eps, 0, True) | torch.isclose(ours, rounded, 16 * eps, 0, True)
    if not (finite | near).all():
        return False
    ours_off, theirs_off = ((t - exact)[finite & ~settled].norm() for t in (ours, theirs))
    return bool(ours_off <= 3 * theirs_off)


def assert_matches_eager(program: Any, *arguments: Any, kernels: int | None = None, fallbacks: int = 0) -> None:
    """A function or module, scripted, compiled or neither, gives with jitfuse what it gives without.

    That covers values, layouts, aliasing, written arguments and, where results require them, gradients. Forward must
    launch so many `kernels`, or else at least one, and fall back so many times. Each side runs on copies, and CPU
    tensors run in the emulator. A failure's message has `jitfuse.explain`'s report.
    """
    __tracebackhide__ = True
    original = None if isinstance(program, SCRIPTED) else original_of(program)
    scripted = program if original or isinstance(program, SCRIPTED) else script(program)
    on_gpu = any(t.is_cuda for t in tensors(arguments))

    def plainly(wide: bool = False) -> tuple[dict[str, object], list[Tensor]]:
        given = private_copy(widened(arguments) if wide else arguments)
        eager = program if isinstance(program, SCRIPTED) else copy.deepcopy(original or program)
        with _switched_off(), optimized_execution(False):
            eager = FreshScript(eager) if isinstance(eager, SCRIPTED) else eager
            if wide and (module := _module_of(eager)) is not None:
                module.double()
            return _outcome(eager, given, lambda: None)

    want_facts, want = plainly()
    with enabled(emulate=not on_gpu), configured(strict=True):
        try:
            if not is_enabled():
                raise RuntimeError("jitfuse cannot be tested while JITFUSE_DISABLE is set")
            before, after = counters(), dict[str, int]()
            with FreshCompiled(scripted).watched() if original else contextlib.nullcontext():
                subject = scripted if original else FreshScript(scripted)
                got_facts, got = _outcome(subject, private_copy(arguments), lambda: after.update(counters()))
            launched, fell_back = (after[name] - before[name] for name in ("launches", "fallbacks"))
            if fell_back != fallbacks:
                raise AssertionError(f"it fell back {fell_back} times, not {fallbacks}")
            if launched == 0 if kernels is None else launched != kernels:
                raise AssertionError(
                    f"it launched {launched} kernels, not {'at least one' if kernels is None else kernels}"
                )
            if got_facts != want_facts:
                raise AssertionError(f"it gives {got_facts}, and eager {want_facts}")
            assert_values_equal(got, want, lambda: plainly(wide=True)[1])
        except AssertionError as failure:
            raise AssertionError(f"{failure}\n\n{explain(scripted, *arguments)}") from None


@contextlib.contextmanager
def _switched_off() -> Iterator[None]:
    with enabled():
        disable()
        yield


def _module_of(call: object) -> torch.nn.Module | None:
    return call.module if isinstance(call, FreshScript) else call if isinstance(call, torch.nn.Module) else None


def _outcome(call: Any, given: Any, after_forward: Callable[[], None]) -> tuple[dict[str, object], list[Tensor]]:
    """The facts of a call, and its results, its arguments afterwards and its gradients."""
    module = _module_of(call)
    parameters = {} if module is None else dict(module.named_parameters())
    leaves = [
        t
        for t in [*tensors(given), *(parameters[name] for name in sorted(parameters))]
        if t.requires_grad and t.is_leaf
    ]
    with generators_kept():
        results = call(*given)
    after_forward()
    values = tensors([results, given])
    if leaves and (outputs := [t for t in tensors(results) if t.requires_grad]):
        weights = [
            torch.arange(t.numel(), device=t.device).view(t.shape).mul(7).remainder(11).sub(4.5).to(t.dtype)
            for t in outputs
        ]
        values += torch.autograd.grad(outputs, leaves, weights, materialize_grads=True)
    return describe(results, given), [t.detach().clone() for t in values]
