"""Finds the ATen operators behind a call, by making it on fake tensors and listening at the dispatcher.

PyTorch's own bindings thus choose overloads and take indices apart. With autograd's and autocast's keys excluded, an
operator arrives as the user called it, before it is decomposed.
"""

import contextlib
import functools
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey
from torch._dispatch.python import enable_python_dispatcher
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, unset_fake_temporarily
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from jitfuse._fx.forms import decomposition_of, is_lowered
from jitfuse._fx.sizes import SYMBOLIC, Sizes
from jitfuse._fx.writer import UntranslatableError, Writer

aten = torch.ops.aten


def _key_set(*keys: DispatchKey) -> Any:
    return functools.reduce(lambda all, key: all.add(key), keys[1:], torch._C.DispatchKeySet(keys[0]))


AUTOGRAD = _key_set(
    DispatchKey.AutogradFunctionality,
    DispatchKey.AutogradOther,
    DispatchKey.AutogradNestedTensor,
    DispatchKey.ADInplaceOrView,
)
AUTOCAST = _key_set(DispatchKey.AutocastCPU, DispatchKey.AutocastCUDA)


class Expansion(TorchDispatchMode):
    """Of one node. It writes a step for each operator that it hears of."""

    def __init__(self, writer: Writer, sizes: Sizes, fake_mode: FakeTensorMode, decomposes: bool) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._writer, self._sizes, self._fake_mode, self._decomposes = writer, sizes, fake_mode, decomposes
        self._tensors: dict[int, tuple[Tensor, Any]] = {}
        self._literals: dict[int, tuple[Tensor, Tensor]] = {}  # fake and real
        self._answer: Any = None
        self._from_factory: Any = None
        self._grad_mode = torch.is_grad_enabled()
        self._excluded = torch._C._dispatch_tls_local_exclude_set()
        self.operators = 0
        self.has_decomposed = False

    def know(self, example: Any, value: Any) -> None:
        if isinstance(example, Tensor):
            self._tensors[id(example)] = example, value
        elif isinstance(example, list | tuple) and isinstance(value, list | tuple):
            for each in zip(example, value, strict=True):
                self.know(*each)
        else:
            self._sizes.learn(example, value)

    def run(self, function: Any, arguments: Sequence[Any], keywords: dict[str, Any], answer: Any = None) -> Any:
        """The values of its results. With an `answer`, it must call one operator, which need not be computed."""
        self._answer = answer
        given = set(self._tensors)
        shape_env = self._fake_mode.shape_env
        with (
            warnings.catch_warnings(),
            self._fake_mode,
            shape_env.ignore_fresh_unbacked_symbols() if shape_env else contextlib.nullcontext(),
            torch._C._ExcludeDispatchKeyGuard(AUTOGRAD | AUTOCAST),
            self,
        ):
            warnings.simplefilter("ignore")  # the graph's maker has given them
            if isinstance(function, OpOverload):
                result = self._decomposed(function, arguments, keywords)
            else:
                result = function(*arguments, **keywords)

        def finish(item: Any) -> Any:
            if isinstance(item, Tensor) and type(item) is not FakeTensor:
                raise UntranslatableError
            value = self._value_of(item)
            if id(item) in self._literals:
                value = self._writer.operator(aten.clone.default, (value,), {}, item)
            # A factory's binding sets this without telling the dispatcher.
            if isinstance(item, Tensor) and id(item) not in given and keywords.get("requires_grad"):
                self._writer.operator(aten.requires_grad_.default, (value, True), {}, item)
            return value

        return tree_map(finish, result)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        keywords = kwargs or {}
        if func is torch.ops.prim.device.default:
            return func(*args)
        if func is aten.detach.default and args[0] is self._from_factory:
            return self._renamed(args[0])  # its binding does this to every tensor that Python has seen
        if torch.is_grad_enabled() != self._grad_mode or (self._answer is not None and self.operators):
            raise UntranslatableError
        self.operators += 1
        if self._is_literal(func, tree_leaves((args, keywords))):
            return self._fold(func, args, keywords)
        if self._decomposes and decomposition_of(func):
            if self._answer is not None:
                raise UntranslatableError
            known = dict(self._tensors)
            with contextlib.suppress(Exception), self._sizes.undone_on_error(), self:
                return self._decomposed(func, args, keywords)
            self._tensors = known
        values = map_aggregate((args, keywords), self._value_of)
        result = self._answer if self._answer is not None else self._compute(func, args, keywords)
        self.know(result, self._writer.operator(func, *values, result))
        is_factory = any(each.name == "pin_memory" for each in func._schema.arguments) and not func.is_view
        self._from_factory = result if is_factory else None
        return result

    def _renamed(self, tensor: Tensor) -> Tensor:
        twin: Tensor = aten.detach.default(tensor)
        self.know(twin, self._value_of(tensor))
        return twin

    def _compute(self, op: OpOverload, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        included = torch._C._dispatch_tls_local_include_set()
        with torch._C._ForceDispatchKeyGuard(included, self._excluded | AUTOGRAD), enable_python_dispatcher():
            result = op(*arguments, **keywords)
        # A later call may get a copy where this one gets its operand, so each result needs an identity.
        if isinstance(result, Tensor) and id(result) in self._tensors and not op._schema.is_mutable:
            return aten.alias.default(result)
        return result

    def _decomposed(self, op: OpOverload, arguments: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """It is worth it only if all the parts fuse."""
        first = len(self._writer.block.steps)
        result = decomposition_of(op)(*arguments, **keywords)  # type: ignore[misc]
        parts = [step.arguments[:2] for step in self._writer.block.steps[first:] if step.method == "call"]
        if result is NotImplemented or not all(is_lowered(part) for part in parts):
            raise UntranslatableError
        self.has_decomposed = True
        return result

    def _is_literal(self, op: OpOverload, operands: list[Any]) -> bool:
        """Whether it works only on the numbers that `torch.tensor` was given."""
        tensors = [each for each in operands if isinstance(each, Tensor)]
        return (
            bool(tensors)
            and all(id(each) in self._literals or not isinstance(each, FakeTensor) for each in tensors)
            and not any(isinstance(each, SYMBOLIC) for each in operands)
            and op.overloadpacket in (aten.lift_fresh, aten.to, aten._to_copy, aten.detach, aten.detach_, aten.view)
        )

    def _fold(self, op: OpOverload, arguments: Sequence[Any], keywords: dict[str, Any]) -> Tensor:
        real_arguments, real_keywords = map_aggregate((arguments, keywords), self._value_of)
        with unset_fake_temporarily(), torch.inference_mode(False):
            real = op(*real_arguments, **real_keywords).clone()
        fake = self._compute(op, arguments, keywords)
        self._literals[id(fake)] = fake, real
        return fake  # type: ignore[no-any-return]

    def _value_of(self, item: Any) -> Any:
        if isinstance(item, SYMBOLIC):
            return self._sizes.compute(item, self._tensors.values())
        if not isinstance(item, FakeTensor):
            return item
        found = self._literals.get(id(item)) or self._tensors.get(id(item))
        if found is None:
            raise UntranslatableError
        return found[1]
