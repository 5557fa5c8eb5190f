"""An exported program as a module whose graph jitfuse runs."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export._unlift import _check_input_constraints_for_module
from torch.fx import Graph, GraphModule

from jitfuse._fx.program import Adapter
from jitfuse._fx.translate import Translation
from jitfuse._fx.writer import example_of

#: Arguments that export has fixed as the model's mode had them.
OF_MODE = {"train", "training", "use_input_stats", "dropout_p"}


def _kinds(values: Any) -> list[tuple[torch.dtype, torch.device]]:
    return [(each.dtype, each.device) for each in values if isinstance(each, Tensor)]


def _forward_of(source: GraphModule) -> Callable[..., Any]:
    """It has the signature of `source.forward`, and passes the flat inputs to `self._run`."""
    graph = Graph()
    graph.set_codegen(source.graph._codegen)
    inputs = tuple(graph.node_copy(node) for node in source.graph.find_nodes(op="placeholder"))
    graph.output(graph.call_module("_run", inputs))
    code = graph.python_code("self")
    exec(code.src, code.globals)
    forward: Callable[..., Any] = code.globals["forward"]
    return forward


class _Checker:
    """Raises for inputs that the program was not exported for. Copies of a module share it."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self._guards = source._guards_fn.forward if hasattr(source, "_guards_fn") else None

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Checker":
        return self

    def __call__(self, inputs: tuple[Any, ...]) -> None:
        try:
            if self._guards is not None:
                self._guards(*inputs)
            else:
                _check_input_constraints_for_module(self.source, *self.source._in_spec.unflatten(inputs))
        except (AssertionError, RuntimeError) as error:
            given = ", ".join(str(tuple(each.shape) if isinstance(each, Tensor) else each) for each in inputs)
            raise ValueError(f"the program was not exported for the inputs {given}: {error}") from None


class Exported(torch.nn.Module):
    """It shares its parameters and buffers with the program."""

    def __init__(self, program: ExportedProgram, settings: dict[str, str]) -> None:
        super().__init__()
        source: Any = program.module()
        self._parameters, self._buffers = source._parameters, source._buffers
        self._non_persistent_buffers_set = source._non_persistent_buffers_set
        for name, child in source.named_children():
            if name != "_guards_fn" and not isinstance(child, GraphModule):
                self.add_module(name, child)
        self._in_spec, self._out_spec = source._in_spec, source._out_spec
        self._forward, self._check = _forward_of(source), _Checker(source)
        self._ranks = [getattr(example_of(node), "ndim", None) for node in source.graph.find_nodes(op="placeholder")]

        translation = Translation(settings)
        self._compiled = translation.compile(source)
        self._general = Translation(settings, decomposes=False).compile(source) if translation.has_decomposed else None
        self._kinds = self._kinds_with(map(example_of, source.graph.find_nodes(op="placeholder")))
        self._has_mode = any(
            argument.name in OF_MODE or "no_training" in node.target.name()
            for module in source.modules()
            for node in (module.graph.nodes if isinstance(module, GraphModule) else ())
            if isinstance(node.target, torch._ops.OpOverload)
            for argument in node.target._schema.arguments
        )

    def forward(self, *arguments: Any, **keywords: Any) -> Any:
        return self._forward(self, *arguments, **keywords)

    def __reduce__(self) -> Any:
        raise TypeError("save this module's state_dict, or its program with torch.export.save")

    def __deepcopy__(self, memo: dict[int, Any]) -> "Exported":
        twin = memo[id(self)] = object.__new__(Exported)
        twin.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return twin

    @property
    def _orig_mod(self) -> Any:
        """As on what `torch.compile` gives."""
        return self._check.source

    def train(self, mode: bool = True) -> "Exported":
        if self._has_mode:
            raise NotImplementedError(
                "this program has dropout or batch norm in the mode in which it was exported; export the other mode"
            )
        return super().train(mode)

    def _kinds_with(self, inputs: Any) -> list[tuple[torch.dtype, torch.device]]:
        return _kinds([*inputs, *(self._compiled.attributes() if isinstance(self._compiled, Adapter) else ())])

    def _run(self, *inputs: Any) -> Any:
        if (ranks := [getattr(each, "ndim", None) for each in inputs]) != self._ranks:
            raise ValueError(f"the program was exported for inputs of the ranks {self._ranks}, not {ranks}")
        self._check(inputs)
        if self._general and (torch._C._is_any_autocast_enabled() or self._kinds_with(inputs) != self._kinds):
            return self._general(*inputs)
        return self._compiled(*inputs)
