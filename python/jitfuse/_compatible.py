"""Importing this raises ImportError unless jitfuse was built for the PyTorch that is installed."""

import re
from pathlib import Path

import torch

REBUILD = "pip install --no-build-isolation --no-cache-dir --force-reinstall --no-deps <jitfuse's source>"

try:
    BUILT_FOR = Path(__file__).with_name("torch_version.txt").read_text()
except FileNotFoundError:
    raise ImportError(f"jitfuse in {Path(__file__).parent} has not been built. Run: {REBUILD}") from None
if re.findall(r"\d+", torch.__version__)[:3] != BUILT_FOR.split("."):
    raise ImportError(
        f"jitfuse was built for torch {BUILT_FOR}, but this is torch {torch.__version__}. "
        f"Install torch=={BUILT_FOR}, or build jitfuse again: {REBUILD}"
    )
