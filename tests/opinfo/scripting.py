"""Writes an operator's call as a TorchScript function.

Tensors and numbers become parameters, so that samples share functions and each meets the guards of those before it.
"""

import numbers
import string

import torch
from torch.utils._pytree import tree_map_only

from opinfo.catalog import VIEWS

METHODS = """
    byte char contiguous double expand expand_as float half int long new_empty new_full new_ones new_zeros
    repeat reshape_as short sum_to_size to unfold view view_as
"""
REFLECTED = {"add": "+", "and": "&", "div": "/", "mod": "%", "mul": "*", "or": "|", "pow": "**", "sub": "-", "xor": "^"}

#: For calls other than `torch.name({rest})`. `{rest}` is the arguments that no number names.
SPELLINGS = {
    **{name: f"{{0}}.{name}({{rest}})" for name in METHODS.split()},
    **{name: f"{{0}}.{name}" for name in ("T", "mT", "H", "mH")},
    **{f"__r{name}__": f"{{1}} {sign} {{0}}" for name, sign in REFLECTED.items()},
    "F.embedding": "F.embedding({1}, {0}, {rest})",
    "einsum": "torch.einsum({1}, {0})",
    "polygamma": "torch.polygamma({1}, {0}, {rest})",
    "special.polygamma": "torch.special.polygamma({1}, {0}, {rest})",
    "slice": "torch.ops.aten.slice({rest})",
    "where": "torch.where({1}, {0}, {rest})",
}

#: TorchScript does not convert an int for a `float` parameter of a Python function.
TAKE_FLOATS = {"F.huber_loss", "F.smooth_l1_loss", "F.threshold"}

#: Options that TorchScript lacks, with the values that say nothing.
DEFAULTS = [("requires_grad", False), ("as_tuple", False)]

#: TorchScript takes several outputs by their names in the schema.
OUTPUTS = {
    "frexp": ("mantissa", "exponent"),
    "max": ("max", "max_values"),
    "min": ("min", "min_indices"),
    "aminmax": ("min", "max"),
    "sort": ("values", "indices"),
    "topk": ("values", "indices"),
}


def copied(value):
    return value.clone() if isinstance(value, torch.Tensor) else [each.clone() for each in value]


def around_view(operator):
    """What the script of a view computes, in eager."""

    def function(first, *args, **kwargs):
        given = operator(first, *args, **kwargs)
        return given, copied(given), copied(operator(copied(first), *args, **kwargs))

    return function


class Unscriptable(Exception):
    """TorchScript has no way to write the call."""


def type_of(value, empty="int"):
    """The type of the parameter that `value` is passed in, if there is one."""
    if isinstance(value, list | tuple):
        items = {type_of(item) for item in value} or {empty}
        return f"List[{items.pop()}]" if len(items) == 1 and None not in items else None
    kinds = {torch.Tensor: "Tensor", bool: "bool", numbers.Integral: "int", float: "float", complex: "complex"}
    return next((name for kind, name in kinds.items() if isinstance(value, kind)), None)


class Script:
    """The source of a function `f` that makes one call, and the arguments to give it."""

    def __init__(self, name, form, args, kwargs):
        self.parameters, self.arguments = [], []
        # A flag may choose the type of a Python function's result.
        self.fixes_flags = name.startswith("F.")
        self.joins = name.endswith(("cat", "stack"))
        kwargs = {key: value for key, value in kwargs.items() if (key, value) not in DEFAULTS}
        if isinstance(kwargs.get("out"), tuple):
            kwargs.update(zip(OUTPUTS[name], kwargs.pop("out"), strict=True))
        if name in TAKE_FLOATS:
            args, kwargs = tree_map_only(int, float, (args, kwargs))
        if name == "__getitem__":
            self.source = self.function([f"return {self.word(args[0])}[{self.subscript(args[1])}]"])
            return
        words = [self.word(value) for value in args] + [f"{key}={self.word(value)}" for key, value in kwargs.items()]

        spelling = SPELLINGS.get(name, f"{name if name.startswith('F.') else 'torch.' + name}({{rest}})")
        if form == "in place":
            spelling = f"{name}({{rest}}, inplace=True)" if name.startswith("F.") else f"{{0}}.{name}_({{rest}})"
        numbered = sum(field is not None and field.isdigit() for _, field, _, _ in string.Formatter().parse(spelling))
        call = spelling.format(*words, rest=", ".join(words[numbered:])).replace("F.", "torch.nn.functional.")

        lines = [f"return {call}"]
        if name in VIEWS:
            # A view alone makes no region. This reads through it, and also takes the view of a computed value.
            copy = "{0}.clone() if isinstance({0}, Tensor) else [each.clone() for each in {0}]".format
            lines = [f"given = {call}", f"a0 = {copy('a0')}", f"made = {call}"]
            lines.append(f"return given, ({copy('given')}), ({copy('made')})")
        self.source = self.function(lines)

    def function(self, lines):
        return "\n    ".join([f"def f({', '.join(self.parameters)}):", *lines]) + "\n"

    def subscript(self, index):
        if isinstance(index, tuple):
            return ", ".join(map(self.subscript, index))
        if isinstance(index, slice):
            return ":".join(
                "" if bound is None else self.word(bound) for bound in (index.start, index.stop, index.step)
            )
        return "..." if index is Ellipsis else self.word(index)

    def word(self, value):
        kind = type_of(value, "Tensor" if self.joins and not self.arguments else "int")
        if kind and not (kind == "bool" and self.fixes_flags):
            self.parameters.append(f"a{len(self.arguments)}: {kind}")
            self.arguments.append(list(value) if isinstance(value, tuple) else value)
            return f"a{len(self.arguments) - 1}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(self.word, value))}]"
        if isinstance(value, torch.device):
            return repr(str(value))
        if value is None or isinstance(value, bool | str | torch.dtype | torch.layout | torch.memory_format):
            return repr(value)
        raise Unscriptable(f"an argument is a {type(value).__name__}")


def compile_script(source):
    try:
        return torch.jit.CompilationUnit(source).f
    except RuntimeError as error:
        raise Unscriptable(str(error)) from None
