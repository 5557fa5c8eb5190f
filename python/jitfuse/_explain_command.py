"""python -m jitfuse explain model.pt 8x3x224x224:float16"""

import argparse
import ast
import os
import re
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from jitfuse._compile import compile
from jitfuse._explain import explain
from jitfuse._switch import enabled
from jitfuse._torchscript import hide_deprecations, load

SHAPE = re.compile(r"(?:(\d+(?:[x,]\d+)*)|\[([\d,x]*)\])(?::(\w+))?")


def _argument(text: str) -> Callable[[str], object]:
    """What makes the argument on a device."""
    if text.startswith("="):
        try:
            value = ast.literal_eval(text[1:])
        except (ValueError, SyntaxError):
            raise argparse.ArgumentTypeError(f"{text[1:]!r} is no Python literal") from None
        return lambda device: value
    if not (found := SHAPE.fullmatch(re.sub(r"\s*([][x,:])\s*", r"\1", text.strip().lower()))):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a shape such as 8x128:float16 nor a value such as =0.5")
    dtype = getattr(torch, found[3] or "float32", None)
    if not isinstance(dtype, torch.dtype):
        raise argparse.ArgumentTypeError(f"{found[3]!r} is no dtype")
    shape = [int(size) for size in re.findall(r"\d+", found[1] or found[2])]
    make = torch.randn if dtype.is_floating_point or dtype.is_complex else torch.zeros  # zeros are valid indices
    return lambda device: make(shape, dtype=dtype, device=device)


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text))


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=_path, help="a file from torch.jit.save or torch.export.save")
    parser.add_argument(
        "arguments",
        nargs="*",
        type=_argument,
        help="a tensor's shape and perhaps dtype, such as 8x128, 8x128:float16 or []; or a value, such as =0.5",
    )
    parser.add_argument("--method", default="forward")
    parser.add_argument("--backward", action="store_true", help="with gradients for the parameters")
    parser.add_argument("--measure", action="store_true", help="time each kernel on the GPU")
    parser.add_argument("--html", type=_path, help="also write a page here")


def _load(path: Path, method: str, device: str) -> Any:
    with zipfile.ZipFile(path) as archive:
        is_exported = any(name.endswith("/archive_format") for name in archive.namelist())
    if is_exported:
        from torch.export.passes import move_to_device_pass  # it brings in Dynamo

        if method != "forward":
            raise ValueError(f"it has no method {method!r}, only forward")
        with path.open("rb") as file:
            return compile(move_to_device_pass(torch.export.load(file), device))
    model = load(path, map_location=device)  # type: ignore[no-untyped-call]
    if not model._c._has_method(method):
        raise ValueError(f"it has no method {method!r}, only {', '.join(model._c._method_names())}")
    return model._c._get_method(method)


def run(options: argparse.Namespace) -> int:
    hide_deprecations()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        model = _load(options.model, options.method, device)
        with enabled(emulate=device == "cpu"), torch.set_grad_enabled(options.backward):
            report = explain(model, *(make(device) for make in options.arguments), measure=options.measure)
        print(report)
        if options.html:
            report.write_html(options.html)
    except (OSError, RuntimeError, TypeError, ValueError, torch.jit.Error, zipfile.BadZipFile) as error:
        print(f"cannot explain {options.model}: {error}", file=sys.stderr)
        return 1
    return 0
