"""Matmuls in kernels of our own, with their neighbours fused in."""

import pytest
import torch

import jitfuse
from gradients import assert_gradients_match_eager
from harness import (
    DEVICE,
    FLOATS,
    assert_effects_match_eager,
    assert_matches_eager,
    assert_same,
    counting,
    expression,
    make,
    name_of,
    statements,
)


@pytest.fixture(autouse=True)
def no_library():
    yield
    assert (jitfuse.library_steps(), jitfuse.cuts()) == (0, 0)


def small(*shape, dtype=torch.float32):
    return make(*shape, dtype=dtype) / 8


def linear_gelu():
    return expression("torch._C._nn.gelu(torch._C._nn.linear(x, w, b))", "x, w, b")


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize("rows", [1, 19])
def test_linear_bias_and_gelu_are_one_kernel(dtype, rows):
    assert_matches_eager(linear_gelu(), tuple(small(*s, dtype=dtype) for s in [(rows, 72), (24, 72), (24,)]))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize("width", [256, 512, 1024])
def test_layers_that_fill_the_device(dtype, width):
    counts = {2: [16, 64, 256], 4: [2, 16, 30], 8: [2, 5, 7]}[dtype.itemsize]
    calls = [tuple(small(*s, dtype=dtype) for s in [(rows, width), (width, width), (width,)]) for rows in counts]
    assert_matches_eager(linear_gelu(), *calls)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=name_of)
@pytest.mark.parametrize("text", ["x @ y", "x.t() @ y", "x @ y.t()", "x.t() @ y.t()"])
def test_each_layout_of_the_operands(dtype, text):
    x, y = small(24, 40, dtype=dtype), small(40, 16, dtype=dtype)
    x, y = (each.t().contiguous() if f"{name}.t" in text else each for name, each in (("x", x), ("y", y)))
    assert_matches_eager(expression(text, "x, y"), (x, y))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=name_of)
def test_odd_sizes_and_unaligned_operands(dtype):
    program = expression("x @ y", "x, y")
    x, y = small(20, 42, dtype=dtype), small(41, 12, dtype=dtype)
    x[:, 41], x[19] = torch.nan, torch.inf  # beside the operand
    assert_matches_eager(program, (x[:19, :41], y[:, :11]), (x[:19, 1:41], y[1:, 1:9]))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=name_of)
def test_a_sum_goes_round_the_stages(dtype):
    terms = 8000 // dtype.itemsize
    assert_matches_eager(
        expression("x @ y", "x, y"), (small(100, 5, terms, dtype=dtype), small(100, terms, 8, dtype=dtype))
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
@pytest.mark.parametrize("text", ["x.t() @ y", "x.t().contiguous() @ y", "(x.t() * 0.5) @ y[:, 1:] + y[0, 1:]"])
def test_a_long_k_is_split(text, dtype):
    program, terms = expression(text, "x, y"), 8200 // dtype.itemsize
    x, y = small(2 * terms, 16, dtype=dtype), small(2 * terms, 8, dtype=dtype)
    x[-1], y[-1] = torch.nan, torch.inf  # beside the operands
    assert_matches_eager(program, *((x[:k], y[:k]) for k in (terms, terms + 1, 2 * terms - 1)), launches=None)


def test_one_kernel_splits_any_long_k_and_repeats_its_bits():
    program = expression("x.t() @ y", "x, y")
    x, y = small(4096, 12), small(4096, 8)
    assert_matches_eager(program, (x[:2100], y[:2100]), (x[:2300], y[:2300]), launches=2)
    with counting() as counted:
        assert_matches_eager(program, (x[:2176], y[:2176]), (x[:2177], y[:2177]), (x[:2560], y[:2560]), launches=2)
    assert counted["plans"] == counted["kernels_compiled"] == counted["cache_hits"] == 0
    assert torch.equal(program.scripted(x, y), program.scripted(x, y))


def test_each_matrix_of_a_batch_has_its_own_parts_of_k():
    program = expression("(x @ y).tanh()", "x, y")
    with jitfuse.configured(verify=True):
        assert_matches_eager(program, (small(3, 5, 2100), small(3, 2100, 4)), launches=None)


def test_a_weights_gradient_over_many_rows():
    assert_gradients_match_eager(linear_gelu(), (small(2100, 20), small(18, 20), small(18)))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", FLOATS, ids=name_of)
def test_many_shapes_and_layouts(dtype):
    program = expression("x @ y + 1", "x, y")
    for seed in range(10):
        torch.manual_seed(seed)
        batch, rows, columns = torch.randint(1, 4, ()).item(), *torch.randint(2, 300, (2,)).tolist()
        terms, unit = torch.randint(17, 100, ()).item(), 8 if seed % 3 else 1
        rows, columns, terms = (-(-size // unit) * unit for size in (rows, columns, terms))
        x = small(batch, rows, terms, dtype=dtype) if seed & 1 else small(batch, terms, rows, dtype=dtype).mT
        y = small(batch, terms, columns, dtype=dtype) if seed & 2 else small(batch, columns, terms, dtype=dtype).mT
        assert_same(program.scripted, program.eager, x, y, launches=1)


@pytest.mark.parametrize("transposed", [False, True])
def test_tf32_rounds_the_operands_when_it_is_allowed(transposed):
    program = expression("x @ y", "x, y")
    x, y = make(24, 40), make(16, 40).t() if transposed else make(40, 16)
    rounded = [((each.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32).double() for each in (x, y)]
    assert_same(program.scripted, program.eager, x, y, launches=1)
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        got = program.scripted(x, y)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    torch.testing.assert_close(got, (rounded[0] @ rounded[1]).float(), rtol=1e-5, atol=1e-4)


def test_batches_broadcast():
    program = expression("(x @ y).sigmoid()", "x, y")
    assert_matches_eager(program, (small(3, 5, 24), small(3, 24, 8)), (small(2, 1, 5, 24), small(3, 24, 8)))


def test_cheap_operands_are_computed_in_the_kernel():
    program = expression("(x * 0.5).half() @ y.half().t() + z", "x, y, z")
    assert_matches_eager(program, (small(9, 32), small(16, 32), small(9, 16)))


def test_each_layer_of_a_wide_perceptron_is_one_kernel():
    program = expression("torch._C._nn.linear(torch._C._nn.linear(x, v).relu(), w).tanh() + x", "x, v, w")
    calls = [(small(2, rows, 24), small(160, 24), small(24, 160)) for rows in (3, 5)]
    assert_matches_eager(program, *calls, launches=2)
    assert_gradients_match_eager(program, calls[0])


def projections(count):
    layers = ", ".join(f"torch._C._nn.linear(x, w[{at}], b[{at}]).relu()" for at in range(count))
    return expression(f"({layers})", "x, w: List[Tensor], b: List[Tensor]")


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=name_of)
@pytest.mark.parametrize(("widths", "launches"), [((24, 24, 24), 1), ((40, 8, 16), 1), ((8,) * 9, 2), ((8, 7, 8), 2)])
def test_matmuls_that_are_alike_share_a_launch(widths, launches, dtype):
    w, b = [small(each, 32, dtype=dtype) for each in widths], [small(each, dtype=dtype) for each in widths]
    calls = [(small(rows, 32, dtype=dtype), w, b) for rows in (19, 35, 19, 70)]
    assert_matches_eager(projections(len(widths)), *calls, launches=launches)


def test_matmuls_that_share_a_launch_share_their_code():
    w, b = [small(24, 32) for _ in range(3)], [small(24) for _ in range(3)]
    (kernel,) = jitfuse.explain(projections(3).scripted, small(19, 32), w, b).kernels
    assert kernel.source.count("::multiply(") == 1


def test_the_gradients_of_several_weights_share_a_launch():
    program = expression("(x @ u).sin() * (x @ v).cos() * (x @ w).tanh()", "x, u, v, w")
    arguments = small(20, 24), small(24, 24), small(24, 24), small(24, 24)
    assert_gradients_match_eager(program, arguments)
    weights = [each.requires_grad_() for each in arguments[1:]]
    result = program.scripted(arguments[0], *weights)
    with counting() as counted:
        torch.autograd.grad(result, weights, torch.ones_like(result))
    assert counted["launches"] == 2


@pytest.mark.parametrize("limit", [{"max_blocks": 2}, {"max_threads": 64}, {"verify": True}])
def test_matmuls_that_are_alike_under_other_settings(limit):
    w, b = [small(24, 32) for _ in range(3)], [small(24) for _ in range(3)]
    with jitfuse.configured(**limit):
        assert_matches_eager(projections(3), (small(35, 32), w, b), launches=None)


def test_a_gated_layer_for_one_token():
    program = statements(
        "h = x * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6).to(x.dtype);"
        "gate, value = torch._C._nn.linear(h, v).chunk(2, -1);"
        "return x + torch._C._nn.linear(torch._C._nn.silu(gate) * value, w)",
        "x, v, w",
    )
    call = tuple(small(*shape, dtype=torch.bfloat16) for shape in [(1, 32), (96, 32), (32, 48)])
    assert_matches_eager(program, call, launches=2)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_convolution_of_single_pixels_shares_a_kernel_with_what_follows(layout):
    program = expression("(torch.conv2d(x, w, b) * b.view(-1, 1, 1)).relu()", "x, w, b")
    calls = [(small(2, 24, *sides).to(memory_format=layout), small(8, 24, 1, 1), make(8)) for sides in [(3, 4), (1, 1)]]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_matches_eager(program, *calls)


def test_a_matmul_overwrites_its_own_operand_only_afterwards():
    program = statements("x.copy_((x @ w).tanh()); y[1].add_(y[0] @ w); return x", "x, y, w")
    assert_effects_match_eager(program, (small(20, 24), small(2, 20, 24), small(24, 24)), launches=None)


def test_older_gpus_use_less_shared_memory():
    arguments = tuple(small(*s, dtype=torch.float16) for s in [(8, 2048), (16, 2048), (16,)])
    with jitfuse.configured(max_arch=86):
        assert_matches_eager(linear_gelu(), arguments)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    ("text", "shape", "weight"),
    [
        ("torch.conv1d(x, w, b, 4)", (2, 1, 24), (6, 1, 8)),
        ("torch.conv1d(x, w, b, 2, 1)", (3, 90, 2), (6, 90, 3)),
        ("torch.conv2d(x, w, b, [2, 1], [1, 3], [1, 2])", (2, 4, 9, 8), (6, 4, 3, 2)),
        ("torch.conv2d(x, w, b, 2)", (2, 4, 7, 7), (6, 4, 1, 1)),
        ("torch.conv3d(x, w, b, 1, 1)", (1, 2, 3, 4, 3), (6, 2, 3, 3, 3)),
    ],
)
def test_a_convolution_with_few_windows_is_a_matmul(text, shape, weight, dtype):
    program = expression(f"{text}.relu()", "x, w, b")
    w, b = small(*weight, dtype=dtype), make(6, dtype=dtype)
    longer = (*shape[:-1], shape[-1] + 5)
    assert_matches_eager(program, *((small(*each, dtype=dtype), w, b) for each in (shape, longer)), launches=None)
    assert jitfuse.library_steps() == 0


@pytest.mark.parametrize(
    "text", ["table.index_put_([rows], x @ w, True)", "table.view(-1).index_put_([cells], x @ w, True)"]
)
def test_a_result_is_scattered_into_a_tensor_of_lower_rank(text):
    rows, cells = make(3, 10, dtype=torch.int64) % 7, make(3, 10, 24, dtype=torch.int64) % 168
    arguments = small(3, 10, 72), small(3, 72, 24), make(7, 24), rows, cells
    assert_effects_match_eager(expression(text, "x, w, table, rows, cells"), arguments)


GROUPED = [
    ("torch.conv2d(x, w, b, 1, 1, 1, 6)", (2, 6, 5, 4), (6, 1, 3, 3)),
    ("torch.conv2d(x, w, b, [2, 1], [2, 3], [1, 2], 3)", (2, 3, 7, 6), (6, 1, 5, 3)),
    ("torch.conv2d(x, w, b, 1, 0, 1, 2)", (1, 8, 3, 4), (6, 4, 2, 1)),
    ("torch.conv2d(x, w, b, 2, 0, 1, 6)", (2, 6, 3, 4), (6, 1, 1, 1)),
    ("torch.conv1d(x, w, b, 1, 3, 1, 6)", (2, 6, 1), (6, 1, 4)),
    ("torch.conv3d(x, w, b, 1, 1, 1, 6)", (1, 6, 2, 3, 2), (6, 1, 3, 3, 3)),
]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(("text", "shape", "weight"), GROUPED)
def test_a_convolution_with_small_groups_is_one_kernel_with_what_follows(text, shape, weight, dtype):
    program = expression(f"{text}.relu()", "x, w, b")
    w, b = small(*weight, dtype=dtype), make(6, dtype=dtype)
    inputs = [small(*each, dtype=dtype) for each in (shape, (*shape[:-1], shape[-1] + 5))]
    inputs.append(inputs[-1].movedim(1, -1).contiguous().movedim(-1, 1))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert_matches_eager(program, *((x, w, b) for x in inputs))


def decoding(options=""):
    return expression(f"torch._C._nn.scaled_dot_product_attention(q, k, v{options})", "q, k, v, m")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=name_of)
@pytest.mark.parametrize("options", ["", ", m > 0", ", m, scale=0.3", ", is_causal=True", ", m > 0, enable_gqa=True"])
def test_attention_of_one_query_needs_no_library(options, dtype):
    groups = 2 if "gqa" in options else 4
    q, cache = make(2, 4, 1, 16, dtype=dtype), make(2, 2, groups, 80, 16, dtype=dtype)
    cache[..., 75:, :] = torch.nan  # not yet filled
    masks = {
        keys: make(2, 1, 1, keys, dtype=dtype).index_fill(3, torch.tensor(0, device=DEVICE), 1) for keys in (1, 9, 75)
    }
    assert_matches_eager(
        decoding(options), *((q, *cache[..., :keys, :], m) for keys, m in masks.items()), launches=None
    )


def test_a_query_that_sees_no_key_gives_zeros():
    mask = torch.tensor([True, False], device=DEVICE).view(2, 1, 1, 1).expand(2, 1, 1, 9)
    assert_matches_eager(decoding(", m"), (make(2, 4, 1, 8), make(2, 4, 9, 8), make(2, 4, 9, 8), mask), launches=None)


def heads(queries, keys, width, dtype, groups=4, of_values=None):
    """Queries lie as a projection gives them."""
    shapes = [(2, groups, keys, width), (2, groups, keys, of_values or width)]
    return make(2, queries, 4, width, dtype=dtype).transpose(1, 2) / 2, *(make(*s, dtype=dtype) / 2 for s in shapes)


def mask_of(kind, queries, keys, dtype):
    if kind == "padding":
        return (torch.arange(keys, device=DEVICE) < torch.tensor([[keys], [keys // 2]], device=DEVICE))[:, None, None]
    mask = make(4, queries, keys, dtype=dtype)
    mask[:, 1], mask[:, 2, :-1], mask[:, 3] = -torch.inf, -torch.inf, -1000
    return mask[None]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=name_of)
@pytest.mark.parametrize("kind", ["padding", "added"])
def test_short_attention_is_one_kernel_at_every_length(kind, dtype):
    calls = [(*heads(n, m, 32, dtype), mask_of(kind, n, m, dtype)) for n, m in [(13, 70), (66, 9), (5, 131)]]
    program = expression("torch._C._nn.scaled_dot_product_attention(q, k, v, m) * 2 + 1", "q, k, v, m")
    with counting() as counted:
        assert_matches_eager(program, *calls)
    assert counted["kernels_compiled"] <= 2


@pytest.mark.parametrize(("width", "of_values"), [(8, 8), (20, 44), (64, 16), (128, 128)])
def test_short_attention_with_any_head(width, of_values):
    program = expression(
        "torch._C._nn.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.2, enable_gqa=True)", "q, k, v"
    )
    q, k, v = heads(37, 37, width, torch.float16, groups=2, of_values=of_values)
    with jitfuse.configured(verify=True):
        assert_matches_eager(program, (q, k, v), (q.mT.contiguous().mT, k.mT.contiguous().mT, v.mT.contiguous().mT))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=name_of)
@pytest.mark.parametrize("norm", ["torch.layer_norm(x, [72])", "x * torch.rsqrt(x.square().mean(-1, True) + 1e-3)"])
def test_the_norm_of_one_vector_is_in_the_kernel_of_its_matmul(norm, dtype):
    program = expression(f"torch._C._nn.linear({norm}, w).relu()", "x, w")
    assert_matches_eager(program, (make(1, 1, 72, dtype=dtype), small(40, 72, dtype=dtype)))


@pytest.mark.parametrize(("side", "stride"), [(7, 1), (8, 1), (13, 2)])
def test_small_images_go_from_one_convolution_to_the_next(side, stride):
    program = statements(
        f"y = torch.conv2d(x, a).relu(); z = torch.conv2d(y, b, None, {stride}, 1).relu();"
        f"return torch.conv2d(z, a) + torch.conv2d(y, a, None, {stride})",
        "x, a, b",
    )
    shapes = [(2, 32, side, side), (32, 32, 1, 1), (32, 32, 3, 3)]
    assert_matches_eager(program, tuple(small(*s, dtype=torch.float16) for s in shapes), launches=None)
