"""Copies of scripts and of arguments, on which a call leaves no mark on the originals."""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.jit._recursive import wrap_cpp_module
from torch.utils._pytree import tree_leaves, tree_map_only

Tree = TypeVar("Tree")
SCRIPTED = (torch.jit.ScriptFunction, torch.ScriptMethod, torch.jit.ScriptModule)


def tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def private_copy(arguments: Tree) -> Tree:
    """Its tensors have the same layouts and share memory in the same way."""
    originals = {id(t): t for t in tensors(arguments)}
    copies = copy.deepcopy({key: t.detach() for key, t in originals.items()})
    for key, original in originals.items():
        if original.requires_grad:
            leaf = copies[key].requires_grad_()
            copies[key] = leaf if original.is_leaf else leaf.clone()
    return copy.deepcopy(arguments, copies)


def widened(arguments: Tree) -> Tree:
    def widen(t: Tensor) -> Tensor:
        wide = t.to(torch.cdouble) if t.is_complex() else t.double() if t.is_floating_point() else t
        return wide.detach().requires_grad_() if t.requires_grad and t.is_leaf else wide

    result: Tree = tree_map_only(Tensor, widen, arguments)
    return result


@contextlib.contextmanager
def generators_kept() -> Iterator[None]:
    with torch.random.fork_rng(range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []):  # type: ignore[no-untyped-call]
        yield


def _copy_of_module(compiled: Any) -> torch.nn.Module:
    with torch.no_grad():  # or else gradients would flow from the copied parameters to the originals
        original, module = (wrap_cpp_module(each) for each in (compiled, copy.deepcopy(compiled)))  # type: ignore[no-untyped-call]
    for theirs, ours in zip(original.parameters(), module.parameters(), strict=True):
        ours.requires_grad_(theirs.requires_grad)
    return cast(torch.nn.Module, module)


class FreshScript:
    """A scripted function, method or module again, with an executor and attributes of its own."""

    def __init__(self, scripted: Any) -> None:
        if not isinstance(scripted, SCRIPTED):
            raise TypeError(f"jitfuse needs a scripted function, method or module, not {type(scripted).__name__}")
        if isinstance(scripted, torch.jit.ScriptModule):
            if not scripted._c._has_method("forward"):
                raise TypeError("this scripted module has no forward; pass one of its methods")
            scripted = scripted._c._get_method("forward")
        self.name: str = scripted.name
        self.module = _copy_of_module(scripted.owner) if isinstance(scripted, torch.ScriptMethod) else None
        self._owner = [] if self.module is None else [self.module._c]
        self._parameters = scripted.schema.arguments[len(self._owner) :]
        self._original = scripted  # owns the functions that the graph calls
        self._function = torch._C._create_function_from_graph(self.name, scripted.graph.copy())

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._function(*self._owner, *self.completed(arguments, keywords))

    def run(self, arguments: tuple[Any, ...], keywords: dict[str, Any], backward: bool) -> None:
        results = [t for t in tensors(self(*arguments, **keywords)) if t.requires_grad]
        if backward and results:
            torch.autograd.backward(results, [torch.ones_like(t) for t in results])

    def completed(self, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
        """A graph has neither defaults nor keywords."""
        rest = self._parameters[len(arguments) :]
        if unknown := set(keywords) - {each.name for each in rest}:
            raise TypeError(f"{self.name}() cannot take the keywords {', '.join(sorted(unknown))}")
        if missing := [each.name for each in rest if each.name not in keywords and not each.has_default_value()]:
            raise TypeError(f"{self.name}() needs a value for {', '.join(missing)}")
        return [*arguments, *(keywords.get(each.name, each.default_value) for each in rest)]
