"""Each pointwise operator, in each dtype, on special values and on random ones."""

import pytest
import torch

import jitfuse
from harness import (
    DEVICE,
    DTYPES,
    FLOATS,
    INTEGERS,
    assert_matches_eager,
    assert_same,
    expression,
    make,
    name_of,
    refused,
    special_values,
)

UNARY = """abs neg sign sgn square reciprocal sqrt rsqrt floor ceil round trunc frac deg2rad rad2deg exp exp2 expm1 log
log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf erfc erfinv lgamma sinc logit sigmoid
relu selu isnan isinf isposinf isneginf isfinite signbit logical_not bitwise_not nan_to_num"""
BINARY = """add sub mul div rsub maximum minimum max min fmax fmin copysign nextafter heaviside atan2 hypot logaddexp
logaddexp2 xlogy pow float_power gcd eq ne lt le gt ge logical_and logical_or logical_xor bitwise_and bitwise_or
bitwise_xor bitwise_left_shift bitwise_right_shift"""
ACTIVATIONS = "silu mish gelu log_sigmoid hardsigmoid hardswish relu6 elu celu leaky_relu softplus hardtanh"

EXPRESSIONS = [
    *(f"torch.{name}(x)" for name in UNARY.split()),
    *(f"torch.{name}(x, y)" for name in BINARY.split()),
    *(f"torch.ops.aten.{name}(x)" for name in ACTIVATIONS.split()),
    *(f"x ** {exponent}" for exponent in (0, 1, 2, 3, 5, 0.5, -0.5, -1.0, -2.0, 1.7)),
    # `z` is never 0, by which the CPU refuses to divide integers.
    "x // z",
    "torch.remainder(x, z)",
    "torch.fmod(x, z)",
    "torch.div(x, z, rounding_mode='trunc')",
    "torch.div(x, 3, rounding_mode='floor')",
    "torch.div(x, -1.5, rounding_mode='trunc')",
    "torch.remainder(x, 3)",
    "torch.remainder(7, z)",
    "torch.lcm(x % 12, y % 12)",
    "x + 3",
    "x - 0.1",
    "x * 300",
    "x / 7",
    "torch.rsub(x, 2, alpha=3)",
    "torch.add(x, y, alpha=2)",
    "torch.sub(x, y, alpha=3)",
    "torch.pow(2, x)",
    "torch.addcmul(x, y, z, value=2)",
    "torch.addcdiv(x, y, z, value=-3)",
    "torch.lerp(x, y, 0.25)",
    "torch.lerp(x, y, 0.75)",
    "torch.lerp(x, y, z)",
    "x > 2",
    "x == 0.1",
    "x <= 300",
    "x != -1",
    "x & y",
    "x | 5",
    "x ^ y",
    "x << 3",
    "x >> 2",
    "x.clamp(2, 7)",
    "x.clamp(min=0.5)",
    "x.clamp(7, 2)",
    "x.clamp(y, z)",
    "torch.clamp_min(x, 1)",
    "torch.clamp_max(x, y)",
    "torch.where(y > z, x, y)",
    "torch.where(y > z, x, 1)",
    "torch.where(y > z, 2.5, 0.5)",
    "x.masked_fill(y > z, 1)",
    "x.masked_fill(y > z, float('-inf'))",
    "torch.nan_to_num(x, 1.0, 2.0, -3.0)",
    "torch.logit(x, 0.125)",
    "torch.ops.aten.special_xlog1py(x, y)",
    "torch.ops.aten.gelu(x, approximate='tanh')",
    "torch.ops.aten.elu(x, 0.5, 2.0, 1.5)",
    "torch.ops.aten.softplus(x, 2.0, 5.0)",
    "torch.ops.aten.softshrink(x, 0.5)",
    "torch.ops.aten.hardshrink(x, 0.5)",
    "torch.threshold(x, 1, 9)",
    "x.clamp(-200, 300), x.clamp_min(-1), x.clamp_max(200)",
    "torch.prelu(x.view(-1, 4), z[:4])",
    "torch.ops.aten.glu(x.view(-1, 8), 1)",
]


def operands(dtype):
    """Every pair of special values, then enough random ones to fill several blocks and leave a rest."""
    special = special_values(dtype)
    count = len(special)
    x = torch.cat([special.repeat_interleave(count), make(9000, dtype=dtype)])
    y = torch.cat([special.repeat(count), make(9000, dtype=dtype)])
    return x, y, y.masked_fill(y == 0, 1).roll(3)


@pytest.mark.parametrize("text", EXPRESSIONS)
def test_operator_in_every_dtype(text):
    program = expression(text, "x, y, z")
    supported = 0
    for dtype in DTYPES:
        arguments = operands(dtype)
        if "nextafter" in text and dtype in FLOATS[:2]:
            continue  # it stays with ATen: see test_tracer.py
        try:
            program.eager(*arguments)
        except RuntimeError:
            with refused(RuntimeError):
                program.scripted(*arguments)
            continue
        try:
            assert_same(program.scripted, program.eager, *arguments, launches=1)
        except (AssertionError, RuntimeError) as error:
            raise AssertionError(f"in {name_of(dtype)}: {error}") from error
        supported += 1
    assert supported > 0


@pytest.mark.parametrize("decimals", [2, 0, -1])
def test_round_to_decimals(decimals):
    program = expression(f"torch.round(x, decimals={decimals})")
    assert_matches_eager(program, make(500) * 20, make(500, dtype=torch.float64) * 20)


@pytest.mark.parametrize("source", [*DTYPES, torch.uint16, torch.uint32, torch.uint64], ids=name_of)
def test_casts(source):
    targets = [dtype for dtype in [*DTYPES, torch.uint16, torch.uint32, torch.uint64] if dtype != source]
    program = expression("[x.to(other) for other in others]", "x, others: list[Tensor]")
    x = (make(5000).abs() * 9).to(source)
    assert_matches_eager(program, (x, [torch.empty(0, dtype=dtype, device=DEVICE) for dtype in targets]))


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=name_of)
def test_conversion_of_every_16_bit_float_is_exact(dtype):
    every = torch.arange(-(2**15), 2**15, device=DEVICE).to(torch.int16).view(dtype)
    between = torch.lerp(every[:-1].float(), every[1:].float(), 0.5)
    near = torch.cat([between, between.nextafter(between * 2), between.nextafter(between * 0), every.float() * 1.01])
    program = expression("x.to(y.dtype)", "x, y")
    for x, y in ((every, near), (near, every)):
        got = assert_same(program.scripted, program.eager, x, y, launches=1)
        torch.testing.assert_close(got, x.to(y.dtype), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=name_of)
@pytest.mark.parametrize("name", ["exp", "tanh", "sigmoid", "reciprocal", "silu", "gelu", "softplus"])
def test_approximations_hold_for_every_16_bit_float(name, dtype):
    every = torch.arange(-(2**15), 2**15, device=DEVICE).to(torch.int16).view(dtype)
    program = expression(f"torch.ops.aten.{name}(x)")
    # Unlike ATen, oneDNN makes gelu(inf) NaN on some CPUs.
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):
        got = assert_same(program.scripted, program.eager, every, launches=1)
        torch.testing.assert_close(got, program.eager(every), equal_nan=True)


@pytest.mark.parametrize("first", DTYPES, ids=name_of)
def test_promotion(first):
    program = expression("x * y, x < y, x * s, torch.where(x > s, y, s)", "x, y, s")
    calls = [(make(70, dtype=first), make(70, dtype=other), make(dtype=other)) for other in DTYPES]
    assert_matches_eager(program, *calls)


@pytest.mark.parametrize("dtype", INTEGERS, ids=name_of)
def test_integers_wrap_after_every_operator(dtype):
    program = expression("(x + 1) > x, (x * x * 77).double(), (-x).abs() >= 0", "x")
    limits = torch.iinfo(dtype)
    assert_matches_eager(program, torch.tensor([limits.min, limits.max, 0, 99], dtype=dtype, device=DEVICE))


def test_float32_arithmetic_has_eager_bits():
    """No multiply-add is formed, so what cancels in eager cancels here."""
    program = expression("x * y - y * x.clone(), x * y + x, x / 3.3 - y / x, (x * x - y * y) / 255", "x, y")
    x, y = make(5000), make(5000)
    got = assert_same(program.scripted, program.eager, x, y, launches=1)
    assert all(map(torch.equal, got, program.eager(x, y)))


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=name_of)
def test_masks_and_integers_from_16_bit_math_are_eagers(dtype):
    program = expression("(x * y + x) * 1.7 > y, (x * 9.1 - y).floor().int(), (x / y + y).float()", "x, y")
    x, y = make(20000, dtype=dtype), make(20000, dtype=dtype)
    got = assert_same(program.scripted, program.eager, x, y, launches=1)
    assert all(map(torch.equal, got, program.eager(x, y)))


def test_half_is_computed_in_float32():
    x = torch.full((8,), 1000.0, dtype=torch.float16, device=DEVICE)
    assert torch.equal(expression("x * x / x").scripted(x), x)
    assert jitfuse.counters()["launches"] == 1


FACTORIES = [
    "torch.zeros(n, 3, dtype=x.dtype, device=x.device)",
    "torch.ones([2, n], dtype=x.dtype, device=x.device)",
    "torch.full([n], n, dtype=x.dtype, device=x.device)",
    "torch.full([n, 2], 1.5, device=x.device)",
    "torch.zeros_like(x.t())",
    "torch.ones_like(x[:, ::2], dtype=torch.int16)",
    "torch.full_like(x, n)",
    "x.new_zeros([n, 1])",
    "x.new_ones([n])",
    "x.new_full([3, n], 7)",
    "torch.fill(x, 1)",
    "torch.eye(n, dtype=x.dtype, device=x.device)",
    "torch.eye(n, 4, device=x.device)",
    "torch.arange(n, device=x.device)",
    "torch.arange(-3, n, 2, dtype=torch.int32, device=x.device)",
    "torch.arange(n, -4, -3, device=x.device)",
    "torch.arange(0.0, n, device=x.device)",
    "torch.arange(0.25, n, 0.3, device=x.device)",
    "torch.arange(n, dtype=torch.float16, device=x.device)",
    "torch.linspace(-1, 2.5, n, device=x.device)",
    "torch.scalar_tensor(n, dtype=x.dtype, device=x.device)",
]


@pytest.mark.parametrize("text", FACTORIES)
def test_factory(text):
    dtypes = [torch.float32, torch.bool, torch.bfloat16, torch.int64]
    calls = [(make(3, 4, dtype=dtype), n) for dtype, n in zip(dtypes * 2, (5, 1, 9, 2, 77, 6, 3, 40), strict=True)]
    assert_matches_eager(expression(text, "x, n: int"), *calls)


def test_empty_is_only_allocated():
    program = expression("x + 1, torch.empty_like(x.t()), x.new_empty([7]), torch.empty(2, device=x.device)")
    x = make(3, 4)
    got = program.scripted(x)
    assert [(t.shape, t.stride()) for t in got] == [(t.shape, t.stride()) for t in program.eager(x)]
    assert (jitfuse.counters()["launches"], jitfuse.counters()["fallbacks"]) == (1, 0)


def test_every_lowering_names_an_operator_that_exists():
    known = {f"{s.name}.{s.overload_name}".rstrip(".") for s in torch._C._jit_get_all_schemas()}
    assert set(jitfuse._C.lowered_operators()) - known == set()
