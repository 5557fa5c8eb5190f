"""Every form of matmul, with a K so short that it is pointwise arithmetic."""

import math

import pytest
import torch

import jitfuse
from changing_calls import functional, sweep, with_special_values
from harness import DEVICE, FLOATS, assert_matches_eager, assert_same, counting, make, name_of


def shaped(*shapes, dtype=torch.float32):
    return tuple(make(*shape, dtype=dtype) for shape in shapes)


def test_matmul_of_every_rank():
    sweep(
        functional("x @ y", "x, y"),
        shaped((3,), (3,)),
        shaped((5, 3), (3,)),
        shaped((2,), (4, 2, 3)),
        shaped((7, 3, 3), (7, 3, 3)),
        shaped((9, 3, 3), (8, 3, 3)),
        shaped((9, 3, 3), (9, 2, 3)),
        shaped((4, 1, 2, 3), (5, 3, 1)),
        (make(3, 2).t(), make(5, 4, 3).mT),
        shaped((4, 0), (0, 3)),
        shaped((0, 2), (2, 3)),
        shaped((4, 1), (1, 3)),
        shaped((4, 1), (2, 3)),
        (with_special_values(40, 4), with_special_values(4, 9)),
    )


# An expression, shapes that it accepts, and shapes of the same ranks that it refuses.
MATMULS = [
    ("torch.mm(x, y) + torch.mv(x, z).unsqueeze(1)", [(5, 3), (3, 4), (3,)], [(5, 3), (3, 4), (2,)]),
    ("torch.bmm(x, y), torch.baddbmm(z, x, y, beta=0.5)", [(5, 2, 3), (5, 3, 4), (4,)], [(5, 2, 3), (6, 3, 4), (4,)]),
    ("torch.addmm(z, x, y, alpha=-2)", [(5, 3), (3, 4), (5, 1)], [(5, 3), (3, 4), (6, 1)]),
    ("torch.addbmm(z, x, y, beta=2, alpha=3)", [(2, 5, 3), (2, 3, 4), ()], [(2, 5, 3), (3, 3, 4), ()]),
    ("torch.addmv(z, x, y, beta=0)", [(5, 3), (3,), (5,)], [(5, 3), (3,), (4,)]),
    ("torch.addr(z, x, y, alpha=0.5), torch.outer(x, y)", [(5,), (30,), (30,)], [(5,), (30,), (20,)]),
    ("F.linear(x, y, z), F.linear(x, y), torch.inner(x, y)", [(2, 5, 3), (4, 3), (4,)], [(2, 5, 3), (4, 3), (3,)]),
    ("F.bilinear(x, y, z)", [(5, 2), (5, 3), (4, 2, 3)], [(5, 2), (6, 3), (4, 2, 3)]),
    ("torch.ops.aten.tensordot(x, y, [0, -1], [2, 0])", [(2, 5, 3), (3, 4, 2), ()], [(2, 5, 3), (3, 4, 3), ()]),
]


@pytest.mark.parametrize(("text", "accepted", "refused"), MATMULS, ids=[row[0] for row in MATMULS])
def test_matmul(text, accepted, refused):
    program = functional(text, "x, y, z")
    with pytest.raises(RuntimeError):
        program.eager(*shaped(*refused))
    sweep(program, shaped(*accepted), shaped(*refused))


EQUATIONS = [
    ("nij,nj->ni", [(50, 3, 3), (50, 3)]),
    ("bij, bkj -> kbi", [(5, 2, 3), (1, 4, 3)]),
    ("ca,aB", [(5, 3), (3, 4)]),
    ("...ij,...j", [(2, 1, 4, 3), (5, 3)]),
    ("i...,i...->", [(2, 3), (2, 3)]),
    ("ii", [(4, 4)]),
    ("iij,k->ki", [(3, 3, 2), (5,)]),
    ("ni,nij,nj->n", [(9, 3), (9, 3, 4), (9, 4)]),
    ("ij,jk,->ik", [(4, 1), (3, 5), ()]),
    ("ij,j->i", [(4, 0), (0,)]),
]


@pytest.mark.parametrize(("equation", "shapes"), EQUATIONS, ids=[row[0] for row in EQUATIONS])
def test_einsum(equation, shapes):
    sweep(functional(f"torch.einsum({equation!r}, xs)", "xs: list[Tensor]"), (list(shaped(*shapes)),))


@pytest.mark.parametrize("equation", ["ab,cd,bc,da->a", "ab,de,bc,ef,cd,fg,g->a"])
def test_einsum_of_many_operands_in_no_order(equation):
    sizes = dict(zip("abcdefg", (20, 18, 2, 25, 4, 17, 3), strict=True))
    operands = [make(*(sizes[label] for label in each), dtype=torch.float64) for each in equation[:-3].split(",")]
    program = functional(f"torch.einsum({equation!r}, xs)", "xs: list[Tensor]")
    assert_same(program.scripted, program.eager, operands)


def test_einsum_takes_the_cheap_order():
    program = functional("torch.einsum('ij,jk,kl,l->i', [a, b, c, v])", "a, b, c, v")
    call = (make(300, 20) / 4, make(20, 400) / 4, make(400, 30) / 16, make(30) / 4)
    assert_same(program.scripted, program.eager, *call)
    assert max(each.bytes for each in jitfuse.explain(program.scripted, *call).kernels) < 300 * 400


def test_einsum_guards_the_sizes_of_each_label():
    program = functional("torch.einsum('nii,nj->jn', [x, y])", "x, y")
    sizes = [((5, 3, 3), (5, 4)), ((5, 3, 3), (6, 4)), ((5, 3, 2), (5, 4)), ((7, 3, 3), (7, 2)), ((7, 2, 2), (1, 2))]
    sweep(program, *(shaped(*shapes) for shapes in sizes))


def test_einsum_without_a_sum_is_a_view():
    program = functional("torch.einsum('iji->ji', [x]), torch.einsum('...k->k...', [x * 2]) + 1")
    sweep(program, make(3, 4, 3), make(5, 2, 5), make(5, 2, 4))


def test_kron():
    sweep(functional("torch.kron(x, y)", "x, y"), shaped((2, 3), (4, 5)), shaped((3,), (2, 1, 2)), shaped((0,), (2,)))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8], ids=name_of)
def test_dtypes(dtype):
    # CUDA has no matmul of integers.
    text = "torch.outer(x[0], y[0])" if dtype == torch.int8 and DEVICE == "cuda" else "torch.addmm(y[0], x, y, beta=2)"
    assert_matches_eager(functional(text, "x, y"), shaped((30, 16), (16, 5), dtype=dtype))


def test_beta_of_zero_hides_nan():
    program = functional("torch.addmm(z, x, y, beta=beta)", "x, y, z, beta: float")
    x, y, z = make(4, 3), make(3, 5), torch.full((5,), math.nan, device=DEVICE)
    assert_matches_eager(program, (x, y, z, 0.5), (x, y, z, 0.0), (x, y, z, -0.0), (x[:, :0], y[:0], y[0], 2.0))


@pytest.fixture
def autocast_in_aten():
    """Otherwise TorchScript casts by rules of its own, before the graph reaches the fuser."""
    before = torch._C._jit_set_autocast_mode(False)
    yield
    torch._C._jit_set_autocast_mode(before)


@pytest.mark.usefixtures("autocast_in_aten")
def test_autocast_rounds_the_operands():
    program = functional("F.linear(x, y) * 2", "x, y")
    x, y = make(40, 3), make(5, 3)
    assert_same(program.scripted, program.eager, x, y, launches=1)
    with torch.autocast(DEVICE, dtype=torch.bfloat16):
        assert assert_same(program.scripted, program.eager, x, y, launches=1).dtype == torch.bfloat16


def test_chain_of_rotations_is_one_kernel():
    program = functional("(a @ b.transpose(1, 2) @ v.unsqueeze(-1)).squeeze(-1).tanh() + v", "a, b, v")
    assert_matches_eager(program, *(shaped((n, 3, 3), (n, 3, 3), (n, 3)) for n in (700, 41)))
    assert jitfuse.counters()["plans"] == 1


def test_long_contractions_share_a_plan():
    program = functional("(x.sin() @ y).cos()", "x, y")
    assert_same(program.scripted, program.eager, *shaped((5, 17), (17, 4)), launches=2)
    with counting() as counted:
        assert_same(program.scripted, program.eager, *shaped((6, 40), (40, 3)), launches=2)
    assert (counted["plans"], jitfuse.cuts()) == (0, 0)
    assert_same(program.scripted, program.eager, *shaped((5, 16), (16, 4)), launches=1)
