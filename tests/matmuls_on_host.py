"""A pytest plugin that has eager multiply matrices and convolve on the CPU.

The libraries' tensor-core kernels fault under compute-sanitizer's racecheck, and each first call is rehearsed in eager.
"""

import torch

LIBRARY = torch.library.Library("aten", "IMPL")


def on_host(operator):
    def run(*operands, **options):
        moved = (each.cpu().double() if torch.is_tensor(each) else each for each in operands)
        return operator(*moved, **options).to(operands[0])

    return run


for name in ("mm", "addmm", "bmm", "convolution"):
    LIBRARY.impl(name, on_host(getattr(torch, name)), "CUDA")
