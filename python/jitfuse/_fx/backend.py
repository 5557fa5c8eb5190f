"""torch.compile(backend="jitfuse")"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.fx import GraphModule

from jitfuse._fx.backwards import watch_backwards
from jitfuse._fx.functions import restore_functions
from jitfuse._fx.translate import Translation
from jitfuse._settings import Setting, texts_of

watch_backwards()


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Setting] | None = None,
) -> Callable[..., Any]:
    """Every `mode` gets the same: plans replay as CUDA graphs where that pays, and nothing is tuned by timing."""
    restore_functions(module)
    return Translation(texts_of(options or {})).compile(module)
