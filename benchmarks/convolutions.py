"""A convolution with bias and ReLU: jitfuse's choice, against cuDNN's fused form, and cuDNN and then a fused kernel.

    python benchmarks/convolutions.py

The layers are those of a ResNet-50 at a batch of 64, with channels last. The times are the device's, as in products.py.
"""

import statistics

import torch
from products import Side, microseconds

import jitfuse

# Channels in and out, the side of the input, the window, and the stride.
LAYERS = [
    (3, 64, 224, 7, 2),
    (64, 64, 56, 3, 1),
    (128, 128, 56, 3, 2),
    (128, 128, 28, 3, 1),
    (256, 256, 14, 3, 1),
    (512, 512, 7, 3, 1),
    (64, 256, 56, 1, 1),
    (1024, 256, 14, 1, 1),
]
SOURCE = """
def layer(x, weight, bias):
    return torch.relu(torch.conv2d(x, weight, bias, [{stride}], [{padding}]))

def epilogue(y, bias):
    return torch.relu(y + bias.view(-1, 1, 1))
"""


def sides(dtype: torch.dtype, layer: tuple[int, int, int, int, int]) -> dict[str, Side]:
    inner, outer, side, window, stride = layer
    x, weight = (
        torch.randn(shape, device="cuda", dtype=dtype).contiguous(memory_format=torch.channels_last)
        for shape in [(64, inner, side, side), (outer, inner, window, window)]
    )
    bias = torch.randn(outer, device="cuda", dtype=dtype)
    unit = torch.jit.CompilationUnit(SOURCE.format(stride=stride, padding=window // 2))
    options = [stride] * 2, [window // 2] * 2, [1, 1], 1
    return {
        "jitfuse": lambda: [unit.layer(x, weight, bias)],
        "then a kernel": lambda: [unit.epilogue(torch.conv2d(x, weight, None, *options), bias)],
        "fused form": lambda: [torch.cudnn_convolution_relu(x, weight, bias, *options)],
    }


def warm(side: Side) -> Side:
    side()
    return side


def main() -> None:
    jitfuse.enable()
    torch.cuda.set_stream(torch.cuda.Stream())
    for dtype in [torch.float16, torch.bfloat16, torch.float32]:
        ratios = []
        for layer in LAYERS:
            times = {name: microseconds(warm(side), 8) for name, side in sides(dtype, layer).items()}
            print(dtype, layer, ", ".join(f"{name} {time:.1f}" for name, time in times.items()))
            ours = times.pop("jitfuse")
            ratios.append(min(times.values()) / ours)
        print(
            f"{dtype}: {statistics.geometric_mean(ratios):.2f}x the better of the two; {min(ratios):.2f}x at the worst"
        )


if __name__ == "__main__":
    main()
