"""A pytest plugin that has eager multiply matrices on the CPU.

cuBLAS's tensor-core kernels fault under compute-sanitizer's racecheck, and each first call is rehearsed in eager.
"""

import torch

LIBRARY = torch.library.Library("aten", "IMPL")


def on_host(operator):
    def run(*operands, **options):
        return operator(*(each.cpu().double() for each in operands), **options).to(operands[0])

    return run


for name in ("mm", "addmm", "bmm"):
    LIBRARY.impl(name, on_host(getattr(torch, name)), "CUDA")
