"""The functions of torch.special. A program holds many, since each kernel costs a compilation."""

import math

import pytest
import torch

from changing_calls import functional
from harness import (
    DEVICE,
    FLOATS,
    assert_matches_eager,
    assert_values_equal,
    counting,
    describe,
    make,
    name_of,
    special_values,
)

WIDE = FLOATS[2:]
KINDS = [f"{prefix}chebyshev_polynomial_{kind}" for prefix in ("", "shifted_") for kind in "tuvw"]
POLYNOMIALS = [
    *KINDS,
    "hermite_polynomial_h",
    "hermite_polynomial_he",
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
]


def calls_of(names, arguments="x"):
    return [f"S.{name}({arguments})" for name in names.split()]


def assert_each_equal(texts, x, y):
    """Each row of `x` and `y` is judged by itself, so that a pole does not excuse errors elsewhere."""
    program = functional(f"[{', '.join(texts)}]".replace("S.", "torch.special."), "x, y")
    want, exact = program.eager(x, y), program.eager(x.double(), y.double())
    with counting() as counted:
        got = program.scripted(x, y)
    assert (counted["launches"], counted["fallbacks"]) == (1, 0)
    assert describe(got, (x, y)) == describe(want, (x, y))
    for text, *results in zip(texts, got, want, exact, strict=True):
        for row, (ours, theirs, reference) in enumerate(zip(*results, strict=True)):
            try:
                assert_values_equal(ours, theirs, lambda reference=reference: reference)
            except AssertionError as error:
                raise AssertionError(f"{text}, row {row}: {error}") from error


def operands(dtype):
    """Rows of every pair of special values, of probabilities, and of numbers of several sizes and signs."""
    special = special_values(dtype)

    def rows(first):
        shape = first.shape
        rest = [torch.rand(shape).to(DEVICE), make(*shape), make(*shape).abs() * 3, make(*shape) * 10]
        return torch.stack([first, *(row.to(dtype) for row in rest)])

    return rows(special.repeat_interleave(len(special))), rows(special.repeat(len(special)))


@pytest.mark.parametrize("dtype", [torch.bfloat16, *WIDE], ids=name_of)
def test_functions_that_take_16_bits_too(dtype):
    texts = [*calls_of("ndtr entr i0 i0e i1 i1e digamma expit logit"), "S.polygamma(3, x)", "S.multigammaln(x, 3)"]
    assert_each_equal(texts, *operands(dtype))


@pytest.mark.parametrize("dtype", WIDE, ids=name_of)
@pytest.mark.parametrize(
    "texts",
    [
        calls_of("erfcx ndtri log_ndtr spherical_bessel_j0 modified_bessel_i0 modified_bessel_i1"),
        calls_of("modified_bessel_k0 modified_bessel_k1 scaled_modified_bessel_k0 scaled_modified_bessel_k1"),
        [f"S.polygamma({order}, x)" for order in (0, 1, 2, 6)],
        ["S.zeta(x, y)", "S.zeta(3, x)", "S.zeta(x, 1.5)"],
        calls_of("gammainc gammaincc", "x, y"),
    ],
    ids=lambda texts: texts[0],
)
def test_functions_of_wide_floats(texts, dtype):
    assert_each_equal(texts, *operands(dtype))


def test_integers_become_floats():
    assert_each_equal(["S.entr(x)", "S.digamma(x)", "S.zeta(x, y)"], *operands(torch.int16))


@pytest.mark.parametrize("dtype", WIDE, ids=name_of)
def test_incomplete_gamma_where_it_turns(dtype):
    a = torch.logspace(-2, 5, 8, dtype=dtype, device=DEVICE)[:, None].repeat(1, 200) * 1.5
    x = (a + a.sqrt() * make(8, 200, dtype=dtype)).abs()
    assert_each_equal(calls_of("gammainc gammaincc", "x, y"), a, x)


@pytest.mark.cuts
def test_bessel_functions_fuse_in_float32_only():
    texts = calls_of("bessel_j0 bessel_j1 bessel_y0 bessel_y1")
    assert_each_equal(texts, *operands(torch.float32))
    program = functional("torch.special.bessel_j0(x * 2) + 1")
    assert_matches_eager(program, make(50, dtype=torch.float64), launches=2)


@pytest.mark.parametrize("dtype", WIDE, ids=name_of)
def test_orthogonal_polynomials(dtype):
    degrees = torch.tensor([-2, -0.5, 0, 1, 2, 3.7, 6, 9, 10, 25], dtype=dtype, device=DEVICE)
    texts = [*calls_of(" ".join(POLYNOMIALS), "x, y"), "S.legendre_polynomial_p(x, 4)"]
    # Not NaN, for which ATen's recurrences return an unset variable.
    outside = torch.tensor([1.01, 2.5, -3, math.inf, -math.inf], dtype=dtype, device=DEVICE).repeat(13)
    x = torch.stack([torch.arange(-32, 33, dtype=dtype, device=DEVICE) / 32, outside])
    assert_each_equal(texts, x.repeat(len(degrees), 1), degrees.repeat_interleave(2)[:, None])


@pytest.mark.parametrize("dtype", [torch.float16, *WIDE], ids=name_of)
def test_frexp_and_ldexp(dtype):
    x = torch.cat([special_values(dtype), make(100, dtype=dtype), make(20, dtype=dtype) * torch.finfo(dtype).tiny / 8])
    n = make(len(x), dtype=torch.int64) * 5
    program = functional("torch.frexp(x), torch.ldexp(x, n), torch.ldexp(x, n / 8), torch.ldexp(n, n)", "x, n")
    scripted = assert_matches_eager(program, (x, n))
    mantissa, exponent = scripted(x, n)[0]
    torch.testing.assert_close((mantissa, exponent), tuple(torch.frexp(x)), rtol=0, atol=0, equal_nan=True)
