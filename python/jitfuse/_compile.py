"""The way in for graphs that exist already."""

import copy
from collections.abc import Mapping

import torch

from jitfuse._settings import Setting, texts_of


def compile(
    program: torch.export.ExportedProgram | torch.fx.GraphModule, options: Mapping[str, Setting] | None = None
) -> torch.nn.Module:
    """A module that is called as `program` is, shares its parameters and buffers, and runs fused.

    `options` are settings of `configure`, for this module alone. It needs no `enable`.
    """
    # These bring in Dynamo and sympy, which scripts do without.
    from jitfuse._fx.backend import backend
    from jitfuse._fx.exported import Exported

    settings = texts_of(options or {})
    if isinstance(program, torch.export.ExportedProgram):
        return Exported(program, settings)
    if not isinstance(program, torch.fx.GraphModule):
        raise TypeError(
            f"jitfuse.compile needs an ExportedProgram or an fx.GraphModule, not {type(program).__name__}; "
            'for other code there is torch.compile(…, backend="jitfuse")'
        )
    # A bare graph does not say which calls it is for, so Dynamo guards it.
    module = copy.copy(program)
    module.compile(backend=backend, options=dict(options or {}))
    return module
