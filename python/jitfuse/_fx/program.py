"""A translated graph: the calls of the bytecode's builder that write it, and the region that they make."""

import contextvars
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import TreeSpec, tree_unflatten

from jitfuse import _C


@dataclasses.dataclass(eq=False)
class Value:
    """What a call will have in one place. Its `kind` is Tensor, int, float, bool, or object for any other."""

    kind: type = object
    name: str = ""
    is_state: bool = False  #: it is a model's parameter, buffer or constant


class Line(NamedTuple):
    file: str = ""
    number: int = 0
    text: str = ""
    function: str = ""
    first: int = 0


class Step(NamedTuple):
    """A method of `_C.Builder`."""

    method: str
    arguments: tuple[Any, ...]
    results: list[Value]
    line: Line


@dataclasses.dataclass
class Block:
    inputs: list[Value] = dataclasses.field(default_factory=list)
    steps: list[Step] = dataclasses.field(default_factory=list)
    results: list[Any] = dataclasses.field(default_factory=list)


Region = Callable[[tuple[Any, ...]], tuple[Any, ...]]

#: What takes this context's calls in place of each program's own region.
diversion = contextvars.ContextVar[Callable[["Program", tuple[Any, ...]], tuple[Any, ...]] | None](
    "diversion", default=None
)


class Program:
    """It takes the inputs of its block, and gives a tuple of the results."""

    def __init__(self, block: Block, settings: dict[str, str]) -> None:
        self.block, self.settings = block, settings
        self._region = self.make_region()

    def __call__(self, *arguments: Any) -> tuple[Any, ...]:
        diverted = diversion.get()
        return self._region(arguments) if diverted is None else diverted(self, arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.block, self.settings)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Program":
        return self

    def make_region(self) -> Region:
        """A new one, without plans."""
        builder = _C.Builder(self.settings)
        slots: dict[Value, _C.Slot] = {}

        def resolved(item: Any) -> Any:
            if isinstance(item, Block):
                return functools.partial(write, item)
            if type(item) is list:
                return [resolved(each) for each in item]
            return slots[item] if isinstance(item, Value) else item

        def write(block: Block, given: Sequence[_C.Slot]) -> Any:
            slots.update(zip(block.inputs, given, strict=True))
            line = None
            for step in block.steps:
                if step.line is not line:
                    line = step.line
                    builder.locate(os.fsencode(line.file), *line[1:])
                made = getattr(builder, step.method)(*map(resolved, step.arguments))
                slots.update(zip(step.results, made, strict=True))
                line = None if step.method in ("branch", "loop") else line
            return resolved(block.results)

        results = write(self.block, [builder.input(each.name, each.is_state) for each in self.block.inputs])
        return builder.finish(results, functools.partial(_save_case, self.block))


class Adapter:
    """Gives a program the calling convention of its graph."""

    def __init__(
        self,
        program: Program,
        wrapped: list[int],
        attributes: list[tuple[torch.nn.Module, str]],
        structure: TreeSpec | None,
    ) -> None:
        self._program, self._wrapped, self._structure = program, wrapped, structure
        # These tables outlast `to` and `load_state_dict`, and are quicker to ask than their modules.
        self._places = [
            (
                next(
                    table
                    for table in (owner._parameters, owner._buffers, {name: getattr(owner, name)})
                    if name in table
                ),
                name,
            )
            for owner, name in attributes
        ]

    def attributes(self) -> list[Any]:
        return [table[name] for table, name in self._places]

    def __call__(self, *arguments: Any) -> Any:
        given = [*arguments, *self.attributes()]
        for at in self._wrapped:
            given[at] = given[at].item()
        results = self._program(*given)
        return results if self._structure is None else tree_unflatten(results, self._structure)


def _save_case(block: Block, path: bytes, settings: dict[str, bytes], **facts: Any) -> None:
    """For `jitfuse.reproduce`."""
    variables = {name: os.fsdecode(value) for name, value in settings.items()}
    torch.save({"block": block, "settings": variables, **facts}, os.fsdecode(path))
