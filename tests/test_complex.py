"""Complex numbers. A program holds many expressions, since each kernel costs a compilation."""

import itertools
import math

import pytest
import torch

from changing_calls import functional, sweep
from harness import DEVICE, assert_matches_eager, assert_values_equal, counting, describe, make, name_of

COMPLEX = [torch.complex64, torch.complex128]

# Each group is one kernel.
FUNCTIONS = [
    "neg square reciprocal sqrt rsqrt abs angle sgn conj_physical isnan isinf isfinite isreal logical_not nan_to_num",
    "exp exp2 expm1 log log1p sigmoid",
    "sin cos tan sinh cosh tanh sinc",
    "asin acos atan asinh acosh atanh",
]
EXPRESSIONS = [
    "x + y; x - y; x * y; x / y; x == y; x != 1; 2 - x; x * 2j; x / 3; x / complex(1, -2); x * r; r / y",
    "torch.add(x, y, alpha=2j); torch.addcmul(x, y, x, value=2); torch.addcdiv(x, x, y); torch.lerp(x, y, 0.25)",
    "torch.lerp(x, y, x); torch.where(r > 0, x, 1j); x.masked_fill(r > 0, 2); torch.logical_and(x, r); x ** y",
    "x ** 0; x ** 1; x ** 2; x ** 3; x ** 0.5; x ** -0.5; x ** -1; x ** -2; x ** 1.7; x ** 1j; torch.pow(2, x)",
    "x ** r; x.log2(); x.log10(); torch.complex(r, r * 2); torch.polar(r, r + 1); r.angle(); r.isreal()",
]


def make_complex(*shape, dtype=torch.complex64):
    return torch.complex(make(*shape, dtype=dtype.to_real()), make(*shape, dtype=dtype.to_real()))


def grid(values, dtype):
    return torch.tensor([complex(*pair) for pair in itertools.product(values, repeat=2)], dtype=dtype, device=DEVICE)


def assert_each_equal(texts, parameters, *arguments, judge=DEVICE):
    """`judge` is the device whose eager results count. On the CPU, special values are those of C."""
    program = functional(f"[{', '.join(texts)}]", parameters)
    with counting() as counted:
        got = program.scripted(*arguments)
    assert (counted["launches"], counted["fallbacks"]) == (1, 0)
    assert describe(got, arguments) == describe(program.eager(*arguments), arguments)
    want = program.eager(*(t.to(judge) for t in arguments))
    exact = program.eager(*(t.to(judge, torch.promote_types(t.dtype, torch.float64)) for t in arguments))
    for text, ours, theirs, reference in zip(texts, got, want, exact, strict=True):
        try:
            assert_values_equal(ours.to(judge), theirs, lambda reference=reference: reference)
        except AssertionError as error:
            raise AssertionError(f"{text}: {error}") from error


@pytest.mark.parametrize("dtype", COMPLEX, ids=name_of)
@pytest.mark.parametrize("names", FUNCTIONS)
def test_functions(names, dtype):
    texts = [f"torch.{name}(x)" for name in names.split()]
    assert_each_equal(texts, "x", make_complex(1024, dtype=dtype))
    axes_and_branch_cuts = grid([0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-6, 20.0], dtype)
    assert_each_equal(texts, "x", axes_and_branch_cuts.repeat(16), judge="cpu")


@pytest.mark.parametrize("group", EXPRESSIONS)
def test_expressions(group):
    x, y = make_complex(2, 1024)
    assert_each_equal(group.split("; "), "x, y, r", x, y, make(1024))


def test_infinities_and_nan():
    x = grid([0.0, -0.0, 2.0, -0.5, math.inf, -math.inf, math.nan], torch.complex64)
    names = "abs angle neg isnan isinf isfinite isreal nan_to_num sqrt exp log tanh asin acos acosh atanh"
    assert_each_equal([*(f"torch.{name}(x)" for name in names.split()), "x == x", "x != 2"], "x", x, judge="cpu")


def test_huge_and_tiny_parts_do_not_overflow():
    x = grid([1e30, -3e30, 1e-30, -2e-30], torch.complex64)
    program = functional("x.abs(), x.sqrt(), x.log(), x.sgn(), x / (x * 2j)")
    for ours, exact in zip(program.scripted(x), program.eager(x.cpu().cdouble()), strict=True):
        torch.testing.assert_close(ours.cpu(), exact.to(ours.dtype), atol=0, rtol=1e-6)


@pytest.mark.filterwarnings("ignore:Casting complex values")
def test_casts_and_promotion():
    others = [make(70, dtype=dtype) for dtype in (torch.bool, torch.int32, torch.float16, torch.float64)]
    others.append(make_complex(70, dtype=torch.complex128))
    program = functional("[[x.to(y), y.to(x), x * y] for y in others]", "x, others: list[Tensor]")
    assert_matches_eager(program, (make_complex(70) * (make(70) > 0), others))


@pytest.mark.parametrize(
    "text",
    [
        "x.sum(1), x.mean(1), x.var(1), torch.std_mean(x, 1), torch.linalg.vecdot(x, x * 1j)",
        "torch.norm(x, dim=0), torch.linalg.vector_norm(x, 1, 0), x.any(0), x.count_nonzero(0)",
        "x.sum(), torch.linalg.norm(x), x.abs().sum(dtype=torch.complex64)",
        "torch.dot(x[0], x[1]), torch.vdot(x[0], x[1])",
    ],
)
def test_reductions(text):
    sweep(functional(text), make_complex(5, 40), make_complex(9, 3, dtype=torch.complex128).t())


@pytest.mark.parametrize(
    "text",
    [
        "x.flip(0), x.roll(2, 1), x.tril(), x.clone(), torch.full_like(x, 2j), torch.ones_like(x), x.t().contiguous()",
        "torch.cat([x, x.abs()], 1), torch.stack([x, x * 2], -1), x.repeat(2, 1)",
        "torch.eye(3, dtype=x.dtype, device=x.device) + torch.full([3], 1j, device=x.device) * torch.fill(x[0, :3], 2)",
        "torch.addmm(x[0], x[:, :3], x[:3], beta=0j, alpha=2j), torch.addr(x, x[:, 0], x[0], beta=1j)",
        "F.pad(x, [1, 2], value=3.0), F.pad(x, [1, 2], mode='reflect')",
        "torch.einsum('ni,nj->nij', [x[:, :3], x[:, :3]]) @ x[:, 1:4, None], torch.linalg.cross(x[:, :3], x[:, 1:4])",
    ],
)
def test_movement_and_products(text):
    sweep(functional(text), make_complex(70, 64))


def test_cumsum_scans_each_part():
    assert_matches_eager(functional("x.cumsum(1)"), make_complex(5, 40), launches=2)


@pytest.mark.cuts
def test_what_has_no_complex_lowering_cuts():
    assert_matches_eager(functional("(x * 2).prod(0) + 1"), make_complex(3, 5), launches=2)
