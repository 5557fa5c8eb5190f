"""MACE as its authors prepare it for torch.compile, with e3nn's scripting off. Dynamo fails on the scripted one."""

from __future__ import annotations

from functools import partial
from typing import Any
from unittest import mock

import molecules
import torch


def mace(device: str, small: bool, training: bool = False) -> molecules.Built:
    """Its scripted form, which the other backends run, is that of molecules.py, with the same weights."""
    with molecules.light_imports():
        from e3nn.util import jit
        from mace.tools import compile
    with torch.random.fork_rng([]):
        _, scripted, _, _ = molecules.mace(device, small, training)
    with compile.disable_e3nn_codegen(), mock.patch.object(jit, "compile"):
        model, _, calls, step = molecules.mace(device, small, training)
    compile.configure_autograd_for_compile()

    def prepared(model: Any, call: molecules.Batch) -> list[torch.Tensor]:
        """While it is compiled, MACE leaves `requires_grad_` to its caller."""

        def forward(batch: molecules.Batch, **keywords: Any) -> Any:
            batch["positions"].requires_grad_()
            return model(batch, **keywords)

        forward.named_parameters = model.named_parameters
        return step(forward, call)

    return compile.simplify(model), scripted, calls, prepared


MODELS = {"mace_forces_unscripted": mace, "mace_training_unscripted": partial(mace, training=True)}
