"""Where a node is in the user's program, and what they call an input."""

import functools
import inspect
import linecache
import os
import re

import torch
from torch.fx import Node

from jitfuse._fx.program import Line

FRAME = re.compile(r'^ *File "(.*)", line (\d+), in (.*)\n(?: {4}(.*))?', re.MULTILINE)
GENERATED = "<eval_with_key>"
TORCH = os.path.dirname(torch.__file__) + os.sep


def _frames_of(node: Node) -> list[tuple[str, str, str, str]]:
    """The file, line number, function and text of each, from the outermost."""
    return [each for each in FRAME.findall(node.meta.get("stack_trace") or "") if not each[0].startswith(GENERATED)]


def line_of(node: Node) -> Line | None:
    """The innermost line that is not PyTorch's own, if there is one."""
    frames = _frames_of(node)
    own = [frame for frame in frames if not frame[0].startswith(TORCH)] or frames
    return _line(*own[-1]) if own else None


@functools.lru_cache(maxsize=4096)
def _line(file: str, digits: str, function: str, quoted: str) -> Line:
    number, lines = int(digits), linecache.getlines(file)
    text = quoted.strip()
    # A saved program's file may be gone, or have changed.
    if number > len(lines) or text not in lines[number - 1]:
        return Line(file, number, text, text, number)
    header = re.compile(rf"\s*(async )?def {re.escape(function)}\b")
    first = next((at for at in range(number, 0, -1) if header.match(lines[at - 1])), None)
    around = inspect.getblock(lines[first - 1 :]) if first else [lines[number - 1]]
    return Line(file, number, lines[number - 1].strip(), "".join(around), first or number)


def name_of_input(node: Node) -> str:
    """Dynamo's `L['self']._modules['a']._parameters['weight']` is `self.a.weight`."""
    source = getattr(node.meta.get("grapharg"), "source", None)
    if source is None:
        return str(node.target)
    name = re.sub(r"\b[LG]\['(\w+)'\]", r"\1", source.name)
    return re.sub(r"\._(?:modules|parameters|buffers)\['([^']*)'\]", r".\1", name)
