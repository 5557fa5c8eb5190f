"""Short axes beside many channels, whose components become values of their own."""

import random

import pytest
import torch

import jitfuse
from gradients import assert_gradients_match_eager, assert_same_gradients
from harness import DEVICE, assert_matches_eager, dumped, expression, make, name_of

NODES, CHANNELS = 24, 32


def convolution(x, direction, weight, pairs):
    n, c = pairs.size(1), 32
    sent = x[pairs[0]]
    scalars, vectors = sent[:, :c], sent[:, c:].reshape(n, c, 3)
    direction = direction.reshape(n, 3)
    w = weight.reshape(n, 4, c)
    paths = [
        scalars * w[:, 0],
        torch.einsum("nci,ni->nc", [vectors, direction]) * w[:, 1],
        torch.einsum("nc,ni->nci", [scalars * w[:, 2], direction]).reshape(n, 3 * c),
        torch.einsum("nci,nj->ncij", [vectors * w[:, 3, :, None], direction]).reshape(n, 9 * c),
    ]
    return x.new_zeros(x.size(0), 14 * c).index_add(0, pairs[1], torch.cat(paths, 1))


def convolution_call(edges, dtype):
    values = [make(*shape, dtype=dtype) / 4 for shape in [(NODES, 4 * CHANNELS), (edges, 3), (edges, 4 * CHANNELS)]]
    return *values, torch.randint(NODES, (2, edges), device=DEVICE)


class Interaction(torch.nn.Module):
    def __init__(self, dtype):
        super().__init__()
        self.register_buffer("table", make(3, 3, 15, dtype=dtype) * (torch.rand(3, 3, 15, device=DEVICE) < 0.2))

    def forward(self, x, direction, weight, pairs):
        sent = x[pairs[0], :96].reshape(-1, 32, 3) * weight[:, :32, None]
        products = sent[:, :, :, None] * direction[:, None, None]
        messages = torch.tensordot(products, self.table.to(x.dtype), ([2, 3], [0, 1]))
        return x.new_zeros(x.size(0), 32 * 15).index_add(0, pairs[1], messages.flatten(1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=name_of)
def test_messages_are_summed_in_sorted_runs(capfd, dtype):
    calls = [convolution_call(edges, dtype) for edges in (4000, 3333, 7)]
    calls[1][3][1, :3000] = 5
    with jitfuse.configured(dump="schedule", verify=True):
        assert_matches_eager(Interaction(dtype), *calls, launches=None)
    assert "sorted runs" in "".join(dumped(capfd, "schedule"))


def test_their_gradients():
    assert_gradients_match_eager(convolution, convolution_call(2000, torch.float64))


def test_points_that_are_at_the_floor_already_stay_whole(capfd):
    program = expression("points.reshape(32, -1, 3) * scale.reshape(32, 1, 3)", "points, scale")
    with jitfuse.configured(dump="schedule"):
        assert_matches_eager(program, (make(32, 512, 3), make(32, 3)))
    assert "vector 4" in dumped(capfd, "schedule")[0]


def steps_from(shape, draw):
    """Expressions in `x`, which has the `shape` (channels, components) after its rows, each with its own shape."""
    c, k = shape
    cut, part = draw.randrange(k), draw.choice([1, 3, 16])
    steps = [
        ("x.tanh() * x.mean(2, keepdim=True)", shape),
        ("x * x.mean(1, keepdim=True) - x.sum([1, 2], keepdim=True) / 64", shape),
        ("x - 2 * x.mean(0)", shape),
        ("x.flip(2) + x.roll(1, 2) + x.roll(3, 1)", shape),
        ("x[index] + x.flip(0)", shape),
        ("x.flatten(1)[index].reshape(x.shape)", shape),
        ("x.index_add(0, index, x.sin())", shape),
        ("x.flatten(1).scatter_reduce(0, index[:, None].expand_as(x.flatten(1)), x.flatten(1) / 2, 'amax')"
         ".view(x.shape)", shape),
        (f"x.index_select(1, index[:{min(c, 20)}] % {c})", (min(c, 20), k)),
        (f"x.index_select(2, index[:3] % {k})", (c, 3)),
        (f"x.transpose(1, 2).reshape(-1, {c}, {k})", shape),
        (f"x.reshape(-1, {k}, {c}).transpose(1, 2)", shape),
        (f"x.flatten(1).roll({part}, 1).reshape(-1, {c}, {k})", shape),
        (f"torch.tensordot(x, matrix[:{c}, :24], ([1], [0])).permute(0, 2, 1)", (24, k)),
        (f"x @ matrix[:{k}, :3]", (c, 3)),
        (f"x[:, :, {cut}:]", (c, k - cut)),
        ("x[:, :, ::2]", (c, (k + 1) // 2)),
        ("torch.where(x > 0, x, x.float().double().detach() * 0 + x.softmax(2))", shape),
        ("x.cumsum(2) / 2 + x.amax(1, keepdim=True)", shape),
    ]  # fmt: skip
    if c >= 24:
        steps += [("x[:, 4:20]", (16, k)), ("x[:, ::2]", ((c + 1) // 2, k))]
    if c <= 32:
        steps += [("torch.cat([x, x.cos()], 1)", (2 * c, k))]
        steps += [(f"torch.cat([x.flatten(1), -x.flatten(1)], 1).view(-1, {2 * c}, {k})", (2 * c, k))]
    if k <= 4:
        steps += [("torch.cat([x, x.square(), x[:, :, :1]], 2)", (c, 2 * k + 1))]
        steps += [("(x[:, :, :, None] * x[:, :1, None]).flatten(2)", (c, k * k))]
        steps += [("torch.constant_pad_nd(x, [1, 1])", (c, k + 2))]
    return steps


def random_model(seed):
    """It begins with a sparse contraction, after which components are always taken apart."""
    draw, shape, lines = random.Random(seed), (CHANNELS, 3), []
    for _ in range(draw.randint(2, 6)):
        text, shape = draw.choice(steps_from(shape, draw))
        lines.append(f"x = {text}")
    header = "def forward(self, a, index, matrix):\n"
    lines.insert(0, "x = torch.einsum('ijk,nci,ncj->nck', [self.table, a[:, :, :64], a])")
    return header + "".join(f"    {line}\n" for line in lines) + "    return x\n"


def test_random_steps(seed):
    source, scope = random_model(seed), {"torch": torch}
    exec(source, scope)
    table = torch.zeros(64, 128, 3, dtype=torch.float64, device=DEVICE)
    table[[0, 5, 5, 63], [1, 7, 7, 127], [0, 0, 2, seed % 2 + 1]] = make(4, dtype=torch.float64)
    holder = type(f"Holder{seed}", (torch.nn.Module,), {})()
    holder.register_buffer("table", table)
    scripted = torch.jit.script(holder)
    scripted.define(source)
    a, matrix = make(NODES, CHANNELS, 128, dtype=torch.float64) / 4, make(64, 64, dtype=torch.float64) / 8
    arguments = a, torch.randint(NODES, (NODES,), device=DEVICE), matrix
    print(source)
    assert_same_gradients(scripted.forward, lambda *each: scope["forward"](holder, *each), *arguments, order=1)
