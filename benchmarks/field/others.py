"""Models from four more packages, which no figure of the field includes. See run.py."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from molecules import frame_count, light_imports, water
from serving import Built, infer, served, stub
from torch import Tensor, nn


def timm_vit(device: str, small: bool) -> Built:
    """A scripted vision transformer with rotary positions."""
    stub("huggingface_hub", "huggingface_hub.utils", "safetensors", "safetensors.torch")
    from timm.models.eva import Eva

    side, patch, width, depth, heads = (16, 4, 32, 2, 2) if small else (224, 16, 384, 12, 6)
    model = served(Eva(side, patch, embed_dim=width, depth=depth, num_heads=heads, use_rot_pos_emb=True), device)
    calls = [(torch.randn(n, 3, side, side, device=device),) for n in ((2, 3) if small else (8, 1, 3))]
    return model, torch.jit.script(model), calls, infer


def monai_unet(device: str, small: bool) -> Built:
    """A scripted U-Net for volumes, with transposed convolutions and instance norms."""
    from monai.networks.nets import UNet

    widths = (4, 8, 8) if small else (16, 32, 64, 128)
    model = served(UNet(3, 1, 2, widths, (2,) * (len(widths) - 1), num_res_units=2), device)
    sides = ((8, 8, 12), (12, 8, 8)) if small else ((64, 64, 64), (96, 64, 48))
    return model, torch.jit.script(model), [(torch.randn(1, 1, *each, device=device),) for each in sides], infer


class Aligner(nn.Module):
    def forward(self, image: Tensor, motion: Tensor) -> Tensor:
        import kornia

        moved = kornia.geometry.warp_affine(kornia.color.rgb_to_grayscale(image), motion, image.shape[-2:])
        return kornia.filters.sobel(kornia.filters.gaussian_blur2d(moved, (5, 5), (1.5, 1.5)))


def kornia_edges(device: str, small: bool) -> Built:
    """A traced warp, blur and edge filter."""
    stub("kornia_rs")
    side = 20 if small else 512
    still = torch.eye(2, 3, device=device)
    calls = [(torch.rand(2, 3, side, side, device=device), still + 0.1 * torch.randn(2, 2, 3, device=device)) for _ in range(2)]
    return Aligner(), torch.jit.trace(Aligner(), calls[0], check_trace=False), calls, infer


def nequip_forces(device: str, small: bool) -> Built:
    """NequIP, an equivariant potential with gates and both parities, which takes the gradient inside its forward."""
    with light_imports():
        from e3nn.util import jit
        from nequip import model as nequip
    width, layers, cutoff = (4, 2, 3.0) if small else (32, 4, 5.0)
    shape = {"num_features": width, "num_layers": layers, "l_max": 2, "parity": True, "invariant_neurons": 2 * width}
    builders = [nequip.SimpleIrrepsConfig, nequip.EnergyModel, nequip.ForceOutput]
    data = {"r_max": cutoff, "num_types": 2, "type_names": ["H", "O"], "avg_num_neighbors": 9.0 if small else 54.0}
    model = nequip.model_from_config(shape | data | {"model_builders": builders}, initialize=False)
    model.to(device).eval().requires_grad_(False)
    calls = [
        {"pos": f["positions"], "atom_types": f["kinds"][:, None], "edge_index": f["pairs"]}
        | {"edge_cell_shift": f["images"], "cell": f["cell"][None]}
        for f in [water(device, 2 if small else 5, cutoff) for _ in range(frame_count(small))]
    ]

    def step(model: Any, call: dict[str, Tensor]) -> list[Tensor]:
        out = model(call | {"pos": call["pos"].detach()})
        return [out["total_energy"], out["forces"]]

    return model, jit.script(model, in_place=False), calls, step


MODELS: dict[str, Callable[[str, bool], Built]] = {
    "timm_vit": timm_vit,
    "monai_unet": monai_unet,
    "kornia_edges": kornia_edges,
    "nequip_forces": nequip_forces,
}
