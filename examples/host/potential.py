"""Saves a Morse potential for forces.cpp: python potential.py potential.pt"""

import sys

import torch
from torch.jit._script import script  # torch.jit.script, which torch 2.16 no longer exports


class Morse(torch.nn.Module):
    def forward(self, positions: torch.Tensor) -> torch.Tensor:
        distances = ((positions[:, None] - positions[None]).square().sum(-1) + 1e-6).sqrt()
        well = (1 - torch.exp(1.5 - distances)).square() - 1
        return well.triu(1).sum()


script(Morse()).save(sys.argv[1])
