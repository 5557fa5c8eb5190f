"""More workloads for the yardstick's runner, so that speed does not rest on its own.

python benchmarks/yardstick/run.py --suite benchmarks/more_workloads.py
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from workload import Call, Maker, workload

BF16, F16, F64 = torch.bfloat16, torch.float16, torch.float64
Built = tuple[Callable[..., Any], list[Call]]


def _gelu_residual(x: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(x + bias)


@workload("bandwidth")
def exact_gelu(m: Maker) -> Built:
    cols = m.size(12288, 64)
    return _gelu_residual, [(m.randn(m.size(8192, 9), cols, dtype=F16), m.randn(cols, dtype=F16))]


def _gated(x: Tensor) -> Tensor:
    gate, value = x.chunk(2, dim=-1)
    return F.silu(gate) * value


@workload("bandwidth")
def gated_silu(m: Maker) -> Built:
    return _gated, [(m.randn(m.size(8192, 7), m.size(22016, 48), dtype=BF16),)]


def _scale_tanh(x: Tensor, gain: Tensor, cap: float) -> Tensor:
    return cap * torch.tanh(x * gain / cap)


@workload("bandwidth")
def odd_width(m: Maker) -> Built:
    cols = m.size(50257, 301)
    return _scale_tanh, [(m.randn(m.size(2048, 9), cols, dtype=BF16), m.randn(cols, dtype=BF16), 30.0)]


def _channel_affine(x: Tensor, scale: Tensor, shift: Tensor, skip: Tensor) -> Tensor:
    return torch.relu(x * scale[:, None, None] + shift[:, None, None] + skip)


@workload("bandwidth")
def odd_planes(m: Maker) -> Built:
    shape = (m.size(512, 2), m.size(2048, 6), 7, 7)
    return _channel_affine, [(m.randn(*shape), m.randn(shape[1]), m.randn(shape[1]), m.randn(*shape))]


def _paired_rotary(q: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = q[..., ::2], q[..., 1::2]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)


@workload("bandwidth")
def interleaved_rotary(m: Maker) -> Built:
    length, half = m.size(4096, 5), m.size(64, 8)
    angles = [m.randn(length, 1, half, dtype=F16) for _ in range(2)]
    return _paired_rotary, [(m.randn(m.size(8, 2), length, m.size(32, 3), 2 * half, dtype=F16), *angles)]


def _to_pixels(x: Tensor) -> Tensor:
    return (x * 127.5 + 128).clamp(0, 255).permute(0, 2, 3, 1).to(torch.uint8).contiguous()


@workload("bandwidth")
def planar_to_pixels(m: Maker) -> Built:
    side = m.size(512, 12)
    return _to_pixels, [(m.randn(m.size(128, 2), 3, side, side),)]


def _join_skip(up: Tensor, skip: Tensor) -> Tensor:
    return F.leaky_relu(torch.cat([up, skip * 0.7], 1), 0.2)


@workload("bandwidth")
def skip_connection(m: Maker) -> Built:
    batch, side = m.size(32, 2), m.size(128, 5)
    return _join_skip, [tuple(m.randn(batch, channels, side, side, dtype=F16) for channels in (128, 64))]


def _second_difference(u: Tensor, rate: float) -> Tensor:
    return u[:, 1:-1] + rate * (u[:, 2:] - 2 * u[:, 1:-1] + u[:, :-2])


@workload("bandwidth")
def shifted_slices(m: Maker) -> Built:
    side = m.size(8192, 37)
    return _second_difference, [(m.randn(side, side), 0.1)]


def _cell(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    keep, forget, fresh, show = gates.chunk(4, 1)
    c = forget.sigmoid() * c + keep.sigmoid() * fresh.tanh()
    return show.sigmoid() * c.tanh(), c


@workload("bandwidth")
def lstm_cell(m: Maker) -> Built:
    batch, width = m.size(16384, 3), m.size(1024, 8)
    return _cell, [(m.randn(batch, 4 * width), m.randn(batch, width))]


def _corners(boxes: Tensor) -> Tensor:
    x, y, w, h = boxes.unbind(-1)
    return torch.stack([x - 0.5 * w, y - 0.5 * h, x + 0.5 * w, y + 0.5 * h], -1)


@workload("bandwidth")
def box_corners(m: Maker) -> Built:
    return _corners, [(m.randn(m.size(1 << 24, 130), 4),)]


def _dequantize(q: Tensor, scale: Tensor) -> Tensor:
    return (q.to(torch.float16).view(q.size(0), -1, 128) * scale.unsqueeze(-1)).view(q.shape)


@workload("bandwidth")
def dequantize(m: Maker) -> Built:
    rows, groups = m.size(16384, 5), m.size(64, 2)
    return _dequantize, [(m.indices(127, rows, groups * 128, dtype=torch.int8), m.randn(rows, groups, dtype=F16))]


def _leapfrog(x: Tensor, v: Tensor, force: Tensor, mass: Tensor, dt: float) -> tuple[Tensor, Tensor]:
    v = v + dt * force / mass.unsqueeze(1)
    return x + dt * v, v


@workload("bandwidth")
def leapfrog(m: Maker) -> Built:
    atoms = m.size(1 << 22, 130)
    return _leapfrog, [(*(m.randn(atoms, 3, dtype=F64) for _ in range(3)), m.rand(atoms, dtype=F64) + 1, 0.01)]


def _add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    wide = total.float()
    return total, (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype) * weight


@workload("bandwidth")
def add_rms_norm(m: Maker) -> Built:
    rows, cols = m.size(16384, 9), m.size(5120, 64)
    return _add_rms_norm, [tuple(m.randn(*shape, dtype=BF16) for shape in ((rows, cols), (rows, cols), (cols,)))]


def _standardize(x: Tensor) -> Tensor:
    return torch.relu(F.batch_norm(x, None, None, None, None, True))


@workload("bandwidth")
def batch_statistics(m: Maker) -> Built:
    side = m.size(56, 5)
    return _standardize, [(m.randn(m.size(128, 4), m.size(128, 6), side, side),)]


def _class_map(logits: Tensor) -> tuple[Tensor, Tensor]:
    return torch.softmax(logits, 1), logits.argmax(1)


@workload("bandwidth")
def channel_softmax(m: Maker) -> Built:
    side = m.size(512, 6)
    return _class_map, [(m.randn(m.size(16, 2), 21, side, side),)]


def _token_loss(logits: Tensor, target: Tensor) -> Tensor:
    return F.cross_entropy(logits.float(), target)


@workload("bandwidth")
def token_loss(m: Maker) -> Built:
    rows, classes = m.size(4096, 6), m.size(32000, 301)
    return _token_loss, [(m.randn(rows, classes, dtype=BF16), m.indices(classes, rows))]


def _pool(x: Tensor) -> Tensor:
    return F.max_pool2d(torch.relu(x), 3, 2, 1)


@workload("bandwidth")
def max_pool(m: Maker) -> Built:
    side = m.size(112, 8)
    x = m.randn(m.size(128, 2), m.size(64, 8), side, side, dtype=F16)
    return _pool, [(x.contiguous(memory_format=torch.channels_last),)]


def _similarity(a: Tensor, b: Tensor) -> Tensor:
    return F.cosine_similarity(a, b, dim=1)


@workload("bandwidth")
def cosine_similarity(m: Maker) -> Built:
    rows, cols = m.size(65536, 9), m.size(768, 40)
    return _similarity, [(m.randn(rows, cols), m.randn(rows, cols))]


def _to_channels_last(x: Tensor) -> Tensor:
    return F.silu(x).permute(0, 2, 3, 1).contiguous()


@workload("bandwidth")
def to_channels_last(m: Maker) -> Built:
    side = m.size(56, 6)
    return _to_channels_last, [(m.randn(m.size(128, 2), m.size(192, 20), side, side, dtype=BF16),)]


def _embed(table: Tensor, words: Tensor, places: Tensor) -> Tensor:
    return F.layer_norm(F.embedding(words, table) + places, [table.size(1)])


@workload("bandwidth")
def embed_and_norm(m: Maker) -> Built:
    words, length, width = m.size(65536, 30), m.size(1024, 5), m.size(1024, 32)
    table, places = m.randn(words, width, dtype=BF16), m.randn(length, width, dtype=BF16)
    return _embed, [(table, m.indices(words, m.size(64, 2) * length).view(-1, length), places)]


def _residual_in_place(x: Tensor, update: Tensor, weight: Tensor) -> Tensor:
    return F.rms_norm(x.add_(update), [x.size(-1)], weight, 1e-6)


@workload("bandwidth", mutated=(0,))
def residual_in_place(m: Maker) -> Built:
    rows, cols = m.size(16384, 9), m.size(4096, 64)
    return _residual_in_place, [(m.randn(rows, cols), m.randn(rows, cols), m.randn(cols))]


def _complex_rotary(x: Tensor, angles: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(-1, [-1, 2]))
    turns = torch.view_as_complex(angles)
    return torch.view_as_real(pairs * turns).flatten(-2).type_as(x)


@workload("bandwidth")
def complex_rotary(m: Maker) -> Built:
    length, width = m.size(4096, 6), m.size(128, 16)
    return _complex_rotary, [(m.randn(m.size(8, 2), length, 32, width, dtype=BF16), m.randn(length, 1, width // 2, 2))]


def _move_points(turns: Tensor, points: Tensor, shift: Tensor) -> Tensor:
    return torch.einsum("nij,nj->ni", turns, points) + shift


@workload("bandwidth")
def move_points(m: Maker) -> Built:
    count = m.size(1 << 23, 50)
    return _move_points, [(m.randn(count, 3, 3), m.randn(count, 3), m.randn(3))]


def _widen(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.relu(F.linear(x, weight, bias))


@workload("bandwidth")
def thin_linear(m: Maker) -> Built:
    width = m.size(1024, 24)
    return _widen, [(m.randn(m.size(65536, 9), 16), m.randn(width, 16), m.randn(width))]


def _gather_messages(nodes: Tensor, senders: Tensor, receivers: Tensor, gates: Tensor) -> Tensor:
    messages = nodes[senders] * torch.sigmoid(gates).unsqueeze(1)
    return torch.zeros_like(nodes).index_add_(0, receivers, messages)


@workload("bandwidth")
def pass_messages(m: Maker) -> Built:
    nodes, edges = m.size(50000, 9), m.size(1 << 20, 40)
    ends = [m.indices(nodes, edges) for _ in range(2)]
    return _gather_messages, [(m.randn(nodes, m.size(64, 8)), *ends, m.randn(edges))]


def _attend_to_neighbours(nodes: Tensor, senders: Tensor, receivers: Tensor, scores: Tensor) -> Tensor:
    scores = F.leaky_relu(scores[0][senders] + scores[1][receivers], 0.2)
    zeros, places = scores.new_zeros(nodes.shape[:2]), receivers[:, None].expand_as(scores)
    weights = (scores - zeros.scatter_reduce(0, places, scores, "amax", include_self=False)[receivers]).exp()
    weights = weights / zeros.index_add(0, receivers, weights)[receivers]
    return torch.zeros_like(nodes).index_add_(0, receivers, nodes[senders] * weights.unsqueeze(2))


@workload("bandwidth")
def neighbour_softmax(m: Maker) -> Built:
    nodes, edges = m.size(50000, 9), m.size(1 << 20, 40)
    ends = [m.indices(nodes, edges) for _ in range(2)]
    return _attend_to_neighbours, [(m.randn(nodes, 4, m.size(16, 4)), *ends, m.randn(2, nodes, 4))]


def _total_variation(v: Tensor) -> Tensor:
    here = v[:-1, :-1, :-1]
    steps = (v[1:, :-1, :-1] - here).abs() + (v[:-1, 1:, :-1] - here).abs() + (v[:-1, :-1, 1:] - here).abs()
    return steps.sum()


@workload("bandwidth")
def total_variation(m: Maker) -> Built:
    return _total_variation, [(m.randn(m.size(384, 5), m.size(512, 6), m.size(512, 8)),)]


def _modulated_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return F.layer_norm(x, [x.size(-1)]) * (1 + scale.unsqueeze(1)) + shift.unsqueeze(1)


@workload("bandwidth", grad=1)
def modulated_norm_train(m: Maker) -> Built:
    batch, length, width = m.size(64, 2), m.size(1024, 5), m.size(1152, 24)
    shapes = [(batch, length, width), (batch, width), (batch, width)]
    return _modulated_norm, [tuple(m.randn(*shape, dtype=BF16, grad=True) for shape in shapes)]


def _norm_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.gelu(F.layer_norm(x, [x.size(-1)], weight, bias))


@workload("bandwidth", grad=1)
def norm_gelu_train(m: Maker) -> Built:
    width = m.size(768, 24)
    shapes = [(m.size(128, 2), m.size(512, 5), width), (width,), (width,)]
    return _norm_gelu, [tuple(m.randn(*shape, grad=True) for shape in shapes)]


def _attention_weights(scores: Tensor) -> Tensor:
    return F.dropout(torch.softmax(scores * 0.125, dim=-1), 0.1, True)


@workload("bandwidth", grad=1, random=True)
def softmax_dropout_train(m: Maker) -> Built:
    length = m.size(512, 24)
    return _attention_weights, [(m.randn(m.size(32, 2), m.size(12, 3), length, length, dtype=F16, grad=True),)]


def _norm_relu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.relu(F.batch_norm(x, None, None, weight, bias, True))


@workload("bandwidth", grad=1)
def channels_last_norm_train(m: Maker) -> Built:
    channels, side = m.size(128, 8), m.size(56, 5)
    x = m.randn(m.size(256, 4), channels, side, side, dtype=BF16).contiguous(memory_format=torch.channels_last)
    return _norm_relu, [(x.requires_grad_(), m.randn(channels, grad=True), m.randn(channels, grad=True))]


def _rotate_halves(q: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = q.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


@workload("bandwidth", grad=1)
def rotary_train(m: Maker) -> Built:
    length, half = m.size(2048, 5), m.size(64, 8)
    q = m.randn(m.size(12, 2), m.size(32, 3), length, 2 * half, dtype=BF16, grad=True)
    return _rotate_halves, [(q, m.randn(length, half, dtype=BF16), m.randn(length, half, dtype=BF16))]
