"""Views, concatenation and layouts: as results, and between pointwise operators."""

import itertools

import pytest
import torch

import jitfuse
from harness import DEVICE, DTYPES, Program, assert_matches_eager, assert_same, expression, make, name_of, statements

# Each applies to a tensor `t` of rank 3.
VIEWS = [
    "t[1:]",
    "t[:, :-1]",
    "t[..., 1::2]",
    "t[:, 2:100, -3:]",
    "t[:, 3:1]",
    "t[0]",
    "t[:, -1]",
    "t[..., t.size(2) // 2 :]",
    "t[:, None, :, None]",
    "t.narrow(1, -1, 1)",
    "t.narrow(2, 1, t.size(2) - 1)",
    "t.chunk(2, -1)[-1]",
    "t.chunk(3, 1)[0]",
    "t.split(2, 2)[-1]",
    "t.split([1, t.size(1) - 1], 1)[1]",
    "t.tensor_split(3, 2)[1]",
    "t.tensor_split([1, 3], 1)[2]",
    "t.unbind(1)[-1]",
    "t.permute(2, 0, 1)",
    "t.transpose(0, -1)",
    "t.mT",
    "t[0].t()",
    "t[0].T",
    "t.movedim(0, 2)",
    "t.movedim([0, 1], [2, 0])",
    "t.unsqueeze(-1)",
    "t.squeeze()",
    "t[:, :1].squeeze(1)",
    "t[:1, :, :1].squeeze([0, 1, 2])",
    "t[:, :1].expand(2, -1, 5, -1)",
    "t[0].expand_as(t)",
    "t[..., :1].broadcast_to(t.shape)",
    "torch.ops.aten.broadcast_tensors([t[:1], t[:, :, :1]])[1]",
    "torch.meshgrid([t[0, 0], t[:, 0, 0]], indexing='ij')[0]",
    "torch.meshgrid([t[0, 0], t[:, 0, 0]], indexing='xy')[1]",
    "t.view(-1)",
    "t.view(t.size(0), -1)",
    "t.view(1, t.size(0) * t.size(1), 1, t.size(2))",
    "t.reshape(-1, t.size(0))",
    "t.reshape(t.size(2), t.size(1), t.size(0))",
    "t.transpose(1, 2).reshape(t.size(0), -1)",
    "t.transpose(0, 2).reshape_as(t)",
    "t.unflatten(2, [2, -1])",
    "t.flatten(1)",
    "t.flatten(0, 1)[1:]",
    "t.contiguous()",
    "t.permute(1, 0, 2).contiguous()",
    "t.unsqueeze(0).contiguous(memory_format=torch.channels_last)",
    "t.clone()",
    "t.detach()",
    "t.detach()[1:]",
    "torch.cat([t, t.neg()], 0)",
    "torch.cat([t[..., 1:], t[..., :1]], -1)",
    "torch.cat([t, t[:, :0], t[:, :1].double()], 1)",
    "torch.cat([t, t.abs()], 2).chunk(2, 2)[1]",
    "torch.stack([t, t.abs(), t.neg()], -1)",
    "torch.stack([t[0], t[-1]], 1)",
    "torch.stack(t.unbind(2), 0)",
]


def laid_out(shape, order, dtype=torch.float32):
    """A dense tensor whose axes lie in `order`, outermost first."""
    return make(*(shape[axis] for axis in order), dtype=dtype).permute(*torch.tensor(order).argsort().tolist())


def inputs():
    yield from (make(*shape) for shape in [(2, 3, 4), (5, 4, 6), (3, 1, 2), (1, 5, 1), (1, 1, 1), (4, 0, 2)])
    yield laid_out((4, 3, 6), (2, 0, 1))
    yield make(5, 7, 9)[1:4, ::2, 1:]
    yield make(3, 1, 4).expand(3, 5, 4)
    yield make(6, 20, 48)


@pytest.mark.parametrize("source", ["x", "x * 2"])
@pytest.mark.parametrize("text", VIEWS)
@pytest.mark.falls_back
def test_view_is_returned_and_used(text, source):
    program = Program(f"def f(x):\n    t = {source}\n    v = {text}\n    return v, v.sin(), x.new_ones([2])\n")
    ran = 0
    for x in inputs():
        try:
            program.eager(x)
        except (RuntimeError, IndexError):
            with pytest.raises(RuntimeError):
                program.scripted(x)
        else:
            assert_same(program.scripted, program.eager, x)
            ran += 1
    assert ran >= 4


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
def test_result_follows_the_operands_strides(order):
    program = expression("x * y, y - x, torch.where(x > 0, y, x).half()", "x, y")
    shapes = [(3, 4, 5), (4, 1, 5), (1, 4, 1), (6, 7, 8)]
    calls = [(laid_out(shape, order), laid_out(shape, (1, 2, 0))) for shape in shapes]
    assert_matches_eager(program, *calls)


@pytest.mark.parametrize("rank", [0, 1, 2, 5, 9, 16])
def test_any_rank(rank):
    shape = [2] * rank
    x = make(*shape).permute(list(reversed(range(rank))))
    y = make(*[1 if axis % 3 == 0 else 2 for axis in range(rank)])
    assert_matches_eager(expression("x * y + 1", "x, y"), (x, y), (y, x))


@pytest.mark.parametrize("shape", [(0,), (0, 3), (3, 0, 2)], ids=str)
def test_empty_tensors_launch_nothing(shape):
    program = expression("(x + y).exp(), torch.cat([x, x], -1), x.reshape(-1)[:0] * 2", "x, y")
    assert_matches_eager(program, (make(*shape), make(shape[-1])), launches=0)


def test_cat_passes_over_a_one_dimensional_empty_tensor():
    assert_matches_eager(expression("torch.cat([y, x, y, x], 1) * 2", "x, y"), (make(3, 4), make(0)))


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_every_alignment(dtype):
    """Wide accesses start at each offset from a 16-byte boundary, in rows of even and odd width."""
    program = expression("torch.max(x, y)", "x, y")
    memory = make(9 * 1024 + 32, dtype=dtype)
    for offset, width in ((0, 1024), (1, 1024), (2, 1023), (4, 1020), (8, 1024)):
        x = memory[offset : offset + 9 * width].view(9, width)
        assert_matches_eager(expression("torch.max(x, y)", "x, y"), (x, make(width, dtype=dtype)))
        assert_same(program.scripted, program.eager, x, make(width, dtype=dtype), launches=1)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.float16, torch.float32, torch.float64], ids=name_of)
@pytest.mark.parametrize(
    "text",
    [
        "x[..., 1:] - x[..., :-1]",
        "x[..., ::2] * x[..., 1::2]",
        "torch.stack([x[..., 1::2], x[..., ::2]], -1).flatten(-2) + x",
        "torch.cat([x[..., 24:], x[..., :24]], -1) * x",
        "torch.cat([x[..., 5:], x[..., :5]], -1) * x",
        "torch.cat([x, x[:1] * 2, x[2:]], 0) + 1",
        "x.unsqueeze(-1).expand(-1, -1, -1, 2).flatten(2) * 3",
        "x.view(-1, 24, 3).permute(0, 2, 1).contiguous()",
        "x.view(-1, 3, 48).permute(0, 2, 1).contiguous()",
        "x.view(-1, 4)[:, 0] * x.view(-1, 4)[:, 3]",
        "x * x[:, :, :1] + x[:1] - x[:, :1]",
        "x.transpose(0, 2).contiguous()",
    ],
)
def test_access_patterns_in_full_blocks(text, dtype):
    assert_matches_eager(expression(text), make(24, 45, 48, dtype=dtype))


def test_offsets_beyond_32_bits():
    """Only the pages that are touched take memory."""
    stride = 2**31 + 64
    memory = torch.empty(2 * stride + 5000, dtype=torch.uint8, device=DEVICE)
    x = memory.as_strided((3, 4800), (stride, 1), 16)
    x.copy_(make(3, 4800, dtype=torch.uint8))
    program = expression("torch.cat([x[:, 160:], x[:, :160]], 1) + x[2]")
    assert_matches_eager(program, x.contiguous(), x, x[:, :4793])


@pytest.mark.gpu
def test_more_than_two_to_the_31_elements():
    x = torch.randint(256, (2**16 + 3, 2**15 + 16), dtype=torch.uint8, device="cuda")
    row = torch.randint(256, (x.size(1),), dtype=torch.uint8, device="cuda")
    program = expression("x * 3 + row", "x, row")
    for wide, narrow in ((x[:9], row), (x, row), (x[:, 1:], row[1:])):
        assert torch.equal(program.scripted(wide, narrow), program.eager(wide, narrow))
    assert x[:, 1:].numel() > 2**31
    assert (jitfuse.counters()["launches"], jitfuse.counters()["fallbacks"]) == (3, 0)


def test_an_index_whose_constant_makes_up_for_a_negative_part():
    """ptxas once added such a constant to the address, after the rest had wrapped."""
    program = statements(
        "y = x.flip(-2)[..., :3]; p = torch.max_pool2d(y @ x[..., :3].mT, [3, 2], [2, 1], [1, 0], ceil_mode=True); "
        "return torch.constant_pad_nd(p, [1, 4], 1.0).sum()"
    )
    assert_matches_eager(program, make(4, 6)[1:, :3].round().expand(4, 3, 3), launches=None)
