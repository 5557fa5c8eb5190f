"""`mace_forces` of molecules.py on other boxes of water, and in float64. Its names have the number of atoms."""

from functools import partial

import torch
from molecules import mace

MODELS = {
    "mace_81": partial(mace, box=3),
    "mace_1029": partial(mace, box=7),
    "mace_3000": partial(mace, box=10),
    "mace_3000_float64": partial(mace, box=10, dtype=torch.float64),
    "mace_10125": partial(mace, box=15),
}
