"""Writes the steps of a block."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.fx.node import map_aggregate
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from jitfuse._fx.program import Block, Line, Step, Value

aten = torch.ops.aten

KINDS = {Tensor: Tensor, bool: bool, int: int, float: float}
KINDS |= {torch.SymBool: bool, torch.SymInt: int, torch.SymFloat: float}

#: The tracer has a symbolic rule for each of these, if all operands are ints.
OF_INTS: dict[Callable[..., Any], str] = {
    **{getattr(operator, name): f"aten::{name}.int" for name in "add sub mul floordiv neg eq ne lt gt le ge".split()},  # noqa: SIM905
    operator.mod: "aten::remainder.int",
    **dict.fromkeys([min, torch.sym_min], "prim::min.int"),
    **dict.fromkeys([max, torch.sym_max], "prim::max.int"),
}
COMPARISONS = (operator.eq, operator.ne, operator.lt, operator.gt, operator.le, operator.ge)


class UntranslatableError(Exception):
    """A node has no form in ATen's operators, so Python will run it."""


def example_of(node: Any) -> Any:
    """Dynamo's fake result of a node, or export's."""
    return node.meta.get("example_value", node.meta.get("val"))


def kind_of(item: Any) -> type:
    if isinstance(item, Value):
        return item.kind
    return next((kind for own, kind in KINDS.items() if isinstance(item, own)), object)


def name_of(function: Any) -> str:
    if isinstance(function, OpOverload):
        return str(function.name())
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
    return f"{getattr(function, '__module__', None) or 'torch'}.{name}"


def call_method(name: str, owner: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return getattr(owner, name)(*arguments, **keywords)


def call_with(function: Any, template: Any, holes: list[Value], spreads: bool, *given: Any) -> Sequence[Any]:
    """Calls with the arguments and keywords of `template`, whose holes are filled."""
    values = dict(zip(holes, given, strict=True))
    arguments, keywords = map_aggregate(template, lambda item: values[item] if isinstance(item, Value) else item)
    result = function(*arguments, **keywords)
    return tree_leaves(result) if spreads else (result,)


def call_for_one(function: Any, *given: Any) -> tuple[Any]:
    return (function(*given),)


def _listed(item: Any) -> Any:
    return [_listed(each) for each in item] if isinstance(item, list | tuple) else item


@functools.cache
def _form_for_numbers(op: OpOverload, places: tuple[int, ...]) -> OpOverload | None:
    """The overload that takes numbers in these places, where `op` takes tensors."""
    wanted = ["number" if at in places else str(each.type) for at, each in enumerate(op._schema.arguments)]
    packet = op.overloadpacket
    forms = (getattr(packet, name) for name in packet.overloads())
    return next(
        (
            form
            for form in forms
            if [str(each.type) for each in form._schema.arguments] == wanted
            and torch._C._dispatch_has_kernel(form.name())
        ),
        None,
    )


class Writer:
    def __init__(self, block: Block, line: Line) -> None:
        self.block, self.line = block, line

    def add(self, method: str, *arguments: Any, kinds: Sequence[type] = ()) -> list[Value]:
        results = [Value(kind) for kind in kinds]
        self.block.steps.append(Step(method, arguments, results, self.line))
        return results

    def operator(self, op: OpOverload, arguments: Sequence[Any], keywords: dict[str, Any], example: Any) -> Any:
        """Its results, with the structure of `example`."""
        if not torch._C._dispatch_has_kernel(op.name()):
            raise UntranslatableError
        schema = op._schema
        given = [*arguments, *(keywords.get(each.name, ...) for each in schema.arguments[len(arguments) :])]
        given = _listed(given)
        if any(isinstance(each, torch.Generator | torch.ScriptObject | torch.Stream) for each in given):
            raise UntranslatableError
        if op in (aten.add.Tensor, aten.mul.Tensor) and kind_of(given[0]) is not Tensor and given[-1] is ...:
            given[:2] = given[1], given[0]
        for at, each in enumerate(schema.arguments):
            if str(each.type) in ("float", "Optional[float]") and isinstance(given[at], Value):
                given[at] = given[at] if given[at].kind is float else self.number(float, [given[at]], float)
        numbers = tuple(
            at
            for at, each in enumerate(schema.arguments)
            if isinstance(each.type, torch.TensorType) and given[at] is not None and kind_of(given[at]) is not Tensor
        )
        form = _form_for_numbers(op, numbers) if numbers else op
        if form is None:
            raise UntranslatableError
        if len(schema.returns) != 1 and example is None:
            example = [None] * len(schema.returns)
        examples = [example] if len(schema.returns) == 1 else example[: len(schema.returns)]
        kinds = [
            Tensor if isinstance(result.type, torch.TensorType) else kind_of(each)
            for result, each in zip(schema.returns, examples, strict=True)
        ]
        made = self.add("call", form._schema.name, form._schema.overload_name, given, kinds=kinds)
        results = [
            self._unpacked(value, each) if isinstance(result.type, torch.ListType) else value
            for result, value, each in zip(schema.returns, made, examples, strict=True)
        ]
        return results[0] if len(results) == 1 else tuple(results) or None

    def _unpacked(self, sequence: Value, example: Any) -> list[Value]:
        if not isinstance(example, list | tuple):
            raise UntranslatableError
        return self.add("unpack", sequence, len(example), kinds=[kind_of(each) for each in example])

    def number(self, function: Callable[..., Any], arguments: Sequence[Any], kind: type = object) -> Value:
        """A pure function of numbers, which has Python's meaning."""
        name = name_of(function)
        if all(kind_of(each) is int for each in arguments):
            if function is operator.pow and arguments[1] in range(2, 5):
                factors = [arguments[0]] * arguments[1]
                return functools.reduce(lambda *two: self.number(operator.mul, two), factors)  # type: ignore[no-any-return]
            if function in OF_INTS and len(arguments) <= 2:
                name, kind = OF_INTS[function], bool if function in COMPARISONS else int
        return self.add("compute", name, functools.partial(call_for_one, function), list(arguments), 1, kinds=[kind])[0]

    def opaque(self, name: str, function: Any, call: tuple[Any, Any], example: Any, cuts: bool = True) -> Any:
        """Has Python call `function` with the arguments and keywords of `call`."""
        holes: dict[Value, None] = {}
        map_aggregate(call, lambda item: holes.setdefault(item) if isinstance(item, Value) else None)
        leaves, structure = tree_flatten(example)
        run = functools.partial(call_with, function, call, list(holes), not structure.is_leaf())
        kinds = [kind_of(each) for each in leaves]
        return tree_unflatten(self.add("call_opaque", name, run, list(holes), len(kinds), cuts, kinds=kinds), structure)
