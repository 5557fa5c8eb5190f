"""Calls of compiled code that leave no mark, for `explain` and for tests."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from jitfuse._copies import tensors
from jitfuse._fx.program import Program, Region, diversion


def _leaves(results: list[Tensor]) -> Iterator[Tensor]:
    seen, pending = set(), [each.grad_fn for each in results]
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += [following for following, _ in node.next_functions]
            yield from [node.variable] if hasattr(node, "variable") else []


def original_of(compiled: Any) -> Any:
    """What `torch.compile` or `jitfuse.compile` was given, or None if this is not from them."""
    if getattr(compiled, "_compiled_call_impl", None) is not None:
        return compiled  # a copy of it is not compiled
    return getattr(compiled, "_orig_mod", getattr(compiled, "_torchdynamo_orig_callable", None))


class FreshCompiled:
    """Its graphs run in regions of their own, and what they write to is put back after each call."""

    def __init__(self, compiled: Callable[..., Any]) -> None:
        self._compiled = compiled
        self._regions: dict[Program, Region] = {}
        self._before: dict[int, tuple[Tensor, Tensor, int]] = {}
        original = compiled if isinstance(compiled, Program) else original_of(compiled)
        if original is None:
            raise TypeError(f"jitfuse needs a script, or what it has compiled, not {type(compiled).__name__}")
        self.name: str = getattr(original, "__name__", type(original).__name__)

    @contextlib.contextmanager
    def watched(self) -> Iterator[None]:
        # Where Dynamo's graphs break, eager may write to these.
        self._remember(list(self._compiled.buffers()) if isinstance(self._compiled, torch.nn.Module) else [])
        token = diversion.set(self._divert)
        try:
            yield
        finally:
            diversion.reset(token)
            self._put_back()
        if not self._regions:
            raise RuntimeError(
                f'{self.name} has run no graph of jitfuse\'s; it needs backend="jitfuse", and work on tensors'
            )

    def run(self, arguments: tuple[Any, ...], keywords: dict[str, Any], backward: bool) -> None:
        with self.watched():
            results = [each for each in tensors(self._compiled(*arguments, **keywords)) if each.requires_grad]
            if backward and (leaves := list(_leaves(results))):
                torch.autograd.grad(results, leaves, [torch.ones_like(each) for each in results], allow_unused=True)

    def _divert(self, program: Program, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        if program not in self._regions:
            self._regions[program] = program.make_region()
        self._remember(tensors(arguments))
        return self._regions[program](arguments)

    def _remember(self, given: list[Tensor]) -> None:
        for each in given:
            if each.is_leaf and id(each) not in self._before and not each.is_inference():
                self._before[id(each)] = each, each.detach().clone(), each._version

    def _put_back(self) -> None:
        while self._before:
            tensor, values, version = self._before.popitem()[1]
            # Batch norm moves its statistics without counting a version.
            if tensor.layout == torch.strided and tensor.shape == values.shape and 0 not in tensor.stride():
                tensor.data.copy_(values)
            torch._C._autograd._unsafe_set_version_counter((tensor,), (version,))
