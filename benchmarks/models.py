"""Scripted models from torchvision and torchaudio, with random weights, beside eager.

    python benchmarks/models.py                 all of them, on the GPU
    python benchmarks/models.py --only resnet18 conformer

An operator is one that the scripted model calls itself, as PyTorch's profiler sees it with jitfuse off. Those that it
still sees outside a plan with jitfuse on are counted against it. Exits 1 if a model fails or differs from eager.
"""

import argparse
import collections
import copy
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import torch
import torchaudio
import torchvision
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

import jitfuse

os.environ["JITFUSE_STRICT"] = "1"
warnings.simplefilter("ignore")

Example = tuple[nn.Module, tuple[Any, ...]]


def vision(name: str, *shape: int, **options: Any) -> Callable[[], Example]:
    return lambda: (torchvision.models.get_model(name, **options), (torch.rand(shape or (1, 3, 224, 224)),))


def detector(name: str) -> Callable[[], Example]:
    return lambda: (torchvision.models.get_model(name, weights_backbone=None), ([torch.rand(3, 320, 320)],))


def with_lengths(model: nn.Module, frames: int, width: int) -> Example:
    return model, (torch.randn(2, frames, width), torch.tensor([frames, frames - 7]))


CLASSIFIERS = """
    resnet18 resnext50_32x4d densenet121 mobilenet_v2 efficientnet_b0 shufflenet_v2_x1_0 squeezenet1_1 regnet_y_400mf
    mnasnet1_0 vgg11_bn convnext_tiny swin_t vit_b_32
"""
MODELS: dict[str, Callable[[], Example]] = {
    **{name: vision(name) for name in CLASSIFIERS.split()},
    "lraspp_mobilenet_v3_large": vision("lraspp_mobilenet_v3_large", weights_backbone=None),
    "r3d_18": vision("r3d_18", 1, 3, 8, 112, 112),
    "retinanet_resnet50_fpn": detector("retinanet_resnet50_fpn"),
    "wav2letter": lambda: (torchaudio.models.Wav2Letter(), (torch.randn(1, 1, 16000),)),
    "wavernn": lambda: (
        torchaudio.models.WaveRNN([2, 2, 2], 64, 8, n_freq=40),
        (torch.rand(1, 1, 128), torch.rand(1, 1, 40, 20)),
    ),
    "conv_tasnet": lambda: (torchaudio.models.ConvTasNet(), (torch.randn(1, 1, 8000),)),
    "conformer": lambda: with_lengths(torchaudio.models.Conformer(80, 4, 128, 4, 31), 100, 80),
    "wav2vec2_base": lambda: (torchaudio.models.wav2vec2_base(), (torch.randn(1, 16000),)),
}


def calibrated(model: nn.Module, arguments: tuple[Any, ...]) -> nn.Module:
    """With its initial statistics, a deep network's activations fade to nothing, and any result would look right."""
    model.eval()
    for module in model.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.train().momentum = 1.0
            module.register_forward_hook(lambda norm, *_: norm.eval()._forward_hooks.clear())
            module.weight.data.uniform_(0.5, 1.0)
        if isinstance(module, nn.Linear) and not module.weight.any():
            module.reset_parameters()
        if isinstance(module, torchvision.models.detection.RetinaNet):
            module.score_thresh, module.detections_per_img = 0.0, 20
    model(*arguments)
    return model


def tensors(results: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(results) if isinstance(leaf, Tensor)]


def distance(results: Any, exact: Any) -> float:
    pairs = zip(tensors(results), tensors(exact), strict=True)
    return max(((got - want).double().norm() / want.double().norm().clamp(min=1e-30)).item() for got, want in pairs)


def profiled(call: Callable[[], object]) -> tuple[collections.Counter[str], int]:
    """The operators that are called at the top, and how much is launched."""
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]) as trace:
        call()
        torch.cuda.synchronize()

    def is_at_top(event: Any) -> bool:
        parent = event.cpu_parent
        return parent is None or (not parent.name.startswith(("aten::", "jitfuse::")) and is_at_top(parent))

    events = trace.events()
    operators = [e.name for e in events if e.name.startswith(("aten::", "torchvision::")) and is_at_top(e)]
    return collections.Counter(operators), sum(e.device_type == torch.autograd.DeviceType.CUDA for e in events)


def microseconds(call: Callable[[], object], calls: int = 8) -> float:
    def once() -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / calls * 1e6

    return statistics.median(once() for _ in range(5))


@dataclass
class Row:
    text: str
    inside: float = 0.0
    right: bool = False


def measure(name: str, alone: AbstractContextManager[Any]) -> Row:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    torch.backends.cudnn.allow_tf32 = False  # so that an error of ours is not lost in that of TF32
    model, arguments = MODELS[name]()
    arguments = tree_map_only(Tensor, Tensor.cuda, arguments)
    model = calibrated(model.cuda(), arguments)
    wide = tree_map_only(Tensor, lambda t: t.double() if t.is_floating_point() else t, arguments)
    exact, eager = copy.deepcopy(model).double()(*wide), model(*arguments)
    scripted = torch.jit.script(model)
    with jitfuse.enabled():
        jitfuse.reset_counters()
        error = max(distance(scripted(*arguments), exact) for _ in range(5))
        right = error <= max(3 * distance(eager, exact), 1e-6) and jitfuse.counters()["fallbacks"] == 0
        with alone:
            ours, theirs = microseconds(lambda: scripted(*arguments)), microseconds(lambda: model(*arguments))
            outside, launches = profiled(lambda: scripted(*arguments))
            jitfuse.disable()
            operators, _ = profiled(lambda: scripted(*arguments))
            _, eager_launches = profiled(lambda: model(*arguments))
    inside = 1 - outside.total() / operators.total()
    common = ", ".join(f"`{operator.split('::')[1]}`" for operator, _ in outside.most_common(2))
    text = f"{theirs:.0f} ({eager_launches}) | {ours:.0f} ({launches}) | {theirs / ours:.1f}× | {inside:.0%} | {common}"
    return Row(text if right else f"{text} WRONG: {error:.2g} against {distance(eager, exact):.2g}", inside, right)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=list(MODELS), choices=list(MODELS), metavar="MODEL")
    parser.add_argument("--jobs", type=int, default=1, help="more are quicker, but disturb the times")
    options = parser.parse_args()
    context = multiprocessing.get_context("spawn")
    print(
        "| model | eager | jitfuse | speed-up | operators in plans | the commonest outside |\n|---|--:|--:|--:|--:|---|"
    )
    rows = []
    with context.Manager() as manager, ProcessPoolExecutor(options.jobs, context) as workers:
        alone = manager.Lock()
        for name, future in [(name, workers.submit(measure, name, alone)) for name in options.only]:
            rows.append(Row(f"FAILS: {str(future.exception())[-600:]}") if future.exception() else future.result())
            print(f"| `{name}` | {rows[-1].text} |", flush=True)
    print(f"in the median model {statistics.median(row.inside for row in rows):.0%} of the operators are in plans")
    return int(not all(row.right for row in rows))


if __name__ == "__main__":
    sys.exit(main())
