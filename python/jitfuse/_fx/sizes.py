"""Computes symbolic numbers from the values that a program has."""

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import sympy
import torch
from torch import Tensor

from jitfuse._fx.program import Value
from jitfuse._fx.writer import UntranslatableError, Writer, kind_of

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

#: Python's function for each class of sympy's or PyTorch's that an expression may hold.
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Min": min,
    "Max": max,
    **dict.fromkeys(["FloorDiv", "CleanDiv"], operator.floordiv),
    **dict.fromkeys(["Mod", "PythonMod"], operator.mod),
    **dict.fromkeys(["Pow", "PowByNatural", "FloatPow"], operator.pow),
    **dict.fromkeys(["IntTrueDiv", "FloatTrueDiv"], operator.truediv),
    "ToFloat": float,
    "TruncToInt": math.trunc,
    "FloorToInt": math.floor,
    "CeilToInt": math.ceil,
    "RoundToInt": round,
    "OpaqueUnaryFn_sqrt": math.sqrt,
}


def symbolic_axes(example: Any) -> list[tuple[sympy.Basic, int]]:
    return [(size.node.expr, axis) for axis, size in enumerate(example.shape) if isinstance(size, torch.SymInt)]


class Sizes:
    """The symbolic numbers that one block knows, by their expressions."""

    def __init__(self, writer: Writer, outer: "Sizes | None" = None) -> None:
        self._writer = writer
        self.known: dict[sympy.Basic, Any] = dict(outer.known) if outer else {}

    def learn(self, example: Any, value: Any) -> None:
        if isinstance(example, SYMBOLIC):
            self.known.setdefault(example.node.expr, value)

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """Takes back the steps that the block has written, and what it has learnt."""
        steps, known = len(self._writer.block.steps), len(self.known)
        try:
            yield
        except Exception:
            del self._writer.block.steps[steps:]
            while len(self.known) > known:
                self.known.popitem()
            raise

    def size_of(self, tensor: Value, axis: int) -> Value:
        size: Value = self._writer.operator(torch.ops.aten.size.int, (tensor, axis), {}, 0)
        return size

    def compute(self, number: Any, tensors: Iterable[tuple[Tensor, Any]]) -> Any:
        """It may ask for the sizes of `tensors`, which are examples with their values."""
        if number.node.expr in self.known:
            return self.known[number.node.expr]
        axes = {size: (value, axis) for example, value in tensors for size, axis in symbolic_axes(example)}

        def walk(expression: sympy.Basic, kind: type) -> Any:
            if not expression.free_symbols:
                return kind(expression)
            if expression in self.known:
                return self.known[expression]
            if expression in axes:
                return self.size_of(*axes[expression])
            function = FUNCTIONS.get(type(expression).__name__)
            if function is None or (
                kind is int and not all(each.is_integer for each in expression.atoms(sympy.Rational))
            ):
                raise UntranslatableError
            operands = [walk(each, int if each.is_integer else float) for each in expression.args]
            if len(operands) == 1:
                return self._writer.number(function, operands, kind)
            return functools.reduce(lambda *two: self._writer.number(function, two, kind), operands)

        return walk(number.node.expr, kind_of(number))
