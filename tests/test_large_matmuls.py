"""Matmuls and convolutions on the warpgroups of sm_90."""

import pytest
import torch

import jitfuse
from gradients import assert_gradients_match_eager
from harness import DEVICE, assert_effects_match_eager, assert_matches_eager, counting, expression, make, name_of

pytestmark = pytest.mark.skipif(
    DEVICE == "cuda" and torch.cuda.get_device_capability() != (9, 0), reason="only sm_90 has warpgroups"
)

DTYPES = [torch.float16, torch.bfloat16, torch.float32]


@pytest.fixture(autouse=True)
def no_library():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield
    assert (jitfuse.library_steps(), jitfuse.cuts()) == (0, 0)


def small(*shape, dtype=torch.float32):
    return make(*shape, dtype=dtype) / 8


def source_on_warpgroups(scripted, *arguments):
    (kernel,) = (each for each in jitfuse.explain(scripted, *arguments).kernels if "on warpgroups" in each.source)
    return kernel.source


def check(program, *calls, launches=1):
    return source_on_warpgroups(assert_matches_eager(program, *calls, launches=launches), *calls[0])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=name_of)
@pytest.mark.parametrize("text", ["x @ y", "x.t() @ y", "x @ y.t()", "x.t() @ y.t()"])
def test_each_layout_of_the_operands(dtype, text):
    x, y = small(1000, 200, dtype=dtype), small(200, 408, dtype=dtype)
    x, y = (each.t().contiguous() if f"{name}.t" in text else each for name, each in (("x", x), ("y", y)))
    source = check(expression(f"({text}).relu()", "x, y"), (x, y))
    assert ("copy_box<" in source) == (dtype == torch.bfloat16)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=name_of)
@pytest.mark.parametrize(("first", "terms", "columns"), [(8, 72, 264), (0, 100, 268), (2, 66, 262), (1, 67, 261)])
def test_nothing_beside_an_operand_is_read(first, terms, columns, dtype):
    x, y = (torch.full(shape, torch.nan, device=DEVICE, dtype=dtype) for shape in [(1500, 104), (104, 272)])
    x, y = x[1:-1, first : first + terms], y[first : first + terms, :columns]
    x.copy_(small(*x.shape)), y.copy_(small(*y.shape))
    check(expression("(x @ y).tanh()", "x, y"), (x, y))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=name_of)
def test_a_sum_goes_round_the_stages(dtype):
    terms = 1000 // dtype.itemsize // 8 * 8
    check(
        expression("(x @ y).relu()", "x, y"), (small(100, 60, terms, dtype=dtype), small(100, terms, 56, dtype=dtype))
    )


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=name_of)
def test_a_long_k_is_split(dtype):
    x, y = small(16400, 64, dtype=dtype), small(16400, 56, dtype=dtype)
    check(expression("(x.t() @ y).sin()", "x, y"), (x, y), launches=2)


def test_three_products_are_as_exact_as_float32():
    x, y = make(2048, 160).abs(), make(160, 256).abs()
    scripted = expression("(x @ y) * 2", "x, y").scripted
    assert "three products" in source_on_warpgroups(scripted, x, y)
    want = 2 * x.double() @ y.double()
    assert ((scripted(x, y) - want) / want).abs().max() < 4 * torch.finfo(torch.float32).eps


def test_three_products_keep_special_values():
    x, y = make(2048, 96), make(96, 256)
    x[0, 3], x[70, 40], x[71, 5], x[200, 95] = torch.inf, -torch.inf, torch.nan, 1e36
    x[300] *= 1e-30
    y[3, :9], y[40, 5], y[7, 100], y[50, 101] = 0, 1, torch.inf, -1e35
    program = expression("(x @ y) * 2", "x, y")
    assert "three products" in source_on_warpgroups(program.scripted, x, y)
    got, want = program.scripted(x, y).double(), 2 * x.double() @ y.double()
    scale = (x.abs().double() @ y.abs().double()).nan_to_num(1, 1)
    torch.testing.assert_close(got / scale, want / scale, rtol=0, atol=1e-6, equal_nan=True)


def test_tf32_takes_one_product_where_it_is_allowed():
    x, y = make(2048, 64), make(64, 256)
    scripted = expression("(x @ y).relu()", "x, y").scripted
    rounded = [((each.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32).double() for each in (x, y)]
    torch.backends.cuda.matmul.allow_tf32 = True
    try:
        assert "three products" not in source_on_warpgroups(scripted, x, y)
        got = scripted(x, y)
    finally:
        torch.backends.cuda.matmul.allow_tf32 = False
    want = (rounded[0] @ rounded[1]).relu()
    assert (got - want).norm() < 2e-5 * want.norm()  # ties may round the other way


@pytest.mark.parametrize("text", ["z.add_(x @ y)", "z.index_add_(0, rows, x @ y)"])
def test_the_last_tile_writes_each_element_once(text):
    rows = torch.randint(1500, (1500,), device=DEVICE)
    program, call = expression(text, "x, y, z, rows"), (small(1500, 64), small(64, 200), make(1500, 200), rows)
    assert_effects_match_eager(program, call)
    source_on_warpgroups(program.scripted, *call)


def test_other_row_counts_compile_nothing():
    program = expression("torch._C._nn.gelu(torch._C._nn.linear(x, w, b))", "x, w, b")
    x, w, b = (small(*shape, dtype=torch.float16) for shape in [(1500, 128), (256, 128), (256,)])
    check(program, (x[:1200], w, b), (x[:1001], w, b))
    with counting() as counted:
        assert_matches_eager(program, *((x[first:last], w, b) for first, last in [(0, 1500), (7, 800), (3, 1027)]))
    assert counted["plans"] == counted["kernels_compiled"] == counted["cache_hits"] == 0


def test_a_replay_takes_the_boxes_of_its_own_call():
    program = expression("((x @ w).relu() @ w).relu()", "x, w")
    x, w = small(1400, 192, dtype=torch.float16), small(192, 192, dtype=torch.float16)
    calls = [(x[first : first + rows], w) for first, rows in [(0, 1300), (0, 1300), (0, 1300), (9, 1300), (5, 1111)]]
    scripted = assert_matches_eager(program, *calls, launches=2)
    assert jitfuse.replays() >= 2
    assert all("copy_box<" in each.source for each in jitfuse.explain(scripted, *calls[0]).kernels)


def test_gradients_of_a_layer():
    program = expression("torch._C._nn.linear(x, w, b).tanh()", "x, w, b")
    assert_gradients_match_eager(program, (small(2048, 96), small(160, 96), small(160)), order=1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=name_of)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["planar", "channels_last"])
@pytest.mark.parametrize("side", [7, 12])
def test_a_tile_runs_on_into_the_next_image(side, layout, dtype):
    images = 2000 // side**2
    shapes = [(images, 64, side, side), (192, 64, 1, 1), (images, 192, side, side)]
    call = tuple(small(*shape, dtype=dtype).to(memory_format=layout) for shape in shapes)
    check(expression("(torch.conv2d(x, w) + r).relu()", "x, w, r"), call)


@pytest.mark.parametrize(
    ("options", "shape", "window", "dtype"),
    [
        ("1, 1", (16, 16, 31, 33), (3, 3), torch.float16),
        ("[2, 1], [2, 0], [2, 1]", (8, 8, 41, 45), (3, 2), torch.float32),
        ("2", (36, 64, 61, 61), (1, 1), torch.bfloat16),
    ],
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=["planar", "channels_last"])
def test_a_convolution_reads_its_windows_where_they_lie(options, shape, window, dtype, layout):
    x, w = (small(*each, dtype=dtype).to(memory_format=layout) for each in (shape, (48, shape[1], *window)))
    x[0, 0, 0, 0], x[-1, -1, -1, -1] = torch.inf, torch.nan
    program = expression(f"torch.conv2d(x.sin(), w, b, {options}).tanh()", "x, w, b")
    copy = "copy_windows<" if shape[1] == 64 else "copy_async<"
    assert copy in check(program, (x, w, make(48, dtype=dtype)), launches=None)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
@pytest.mark.parametrize(
    ("rows", "columns", "terms"), [(2000, 1024, 1024), (600, 3000, 512), (9000, 3000, 512), (70000, 64, 256)]
)
def test_layers_that_fill_the_device(rows, columns, terms, dtype):
    program = expression("torch._C._nn.gelu(torch._C._nn.linear(x, w, b))", "x, w, b")
    call = tuple(small(*shape, dtype=dtype) / 4 for shape in [(rows, terms), (columns, terms), (columns,)])
    check(program, call, launches=None)


def test_a_result_that_waits_for_another_matmul_is_stored_in_16_bits():
    x, v, w = (small(*shape, dtype=torch.float16) for shape in [(1500, 64), (64, 200), (64, 200)])
    scripted = assert_matches_eager(expression("((x @ v).sin() + x @ w).relu()", "x, v, w"), (x, v, w), launches=2)
    assert not any("Output<float>" in each.source for each in jitfuse.explain(scripted, x, v, w).kernels)


@pytest.mark.parametrize(
    ("text", "shape", "window"),
    [
        ("conv2d(x, w, None, 1, 1)", (9, 64, 13, 15), (3, 3)),
        ("conv2d(x, w, None, [2, 3], [3, 0], [2, 1])", (5, 64, 41, 50), (2, 3)),
        ("conv2d(x[:, 64:, 1:], w[:, 64:], None, 2, [0, 2])", (1, 192, 180, 61), (1, 2)),
        ("conv2d(x, w, None, 1, 1)", (40, 64, 1, 50), (3, 1)),
        ("conv1d(x.squeeze(2), w.squeeze(2), None, 2, 7, 3)", (6, 64, 1, 1001), (1, 5)),
    ],
)
def test_the_copy_engine_gathers_windows(text, shape, window):
    shapes = shape, (72, shape[1], *window)
    x, w = (small(*each, dtype=torch.float16).to(memory_format=torch.channels_last) for each in shapes)
    x[0, -1, -1, 0], x[-1, -1, -1, -1] = torch.inf, torch.nan
    assert "copy_windows<" in check(expression(f"torch.{text}.tanh()", "x, w"), (x, w), launches=None)


def test_a_last_part_of_k_gathers_no_more_windows():
    shapes = (2, 832, 8, 8), (72, 832, 3, 3)
    x, w = (small(*each, dtype=torch.bfloat16).to(memory_format=torch.channels_last) for each in shapes)
    x[1, 5, 7, 7] = torch.inf
    assert "copy_windows<" in check(expression("torch.conv2d(x, w).tanh()", "x, w"), (x, w), launches=2)


def test_windows_of_other_images_compile_nothing():
    program = expression("torch.conv2d(x, w, None, 1, 1).tanh()", "x, w")
    w, *images = (
        small(*shape, dtype=torch.float16).to(memory_format=torch.channels_last)
        for shape in [(64, 64, 3, 3), (8, 64, 21, 23), (9, 64, 19, 25), (5, 64, 27, 29)]
    )
    assert "copy_windows<" in check(program, (images[0], w), (images[1], w))
    with counting() as counted:
        assert_matches_eager(program, (images[2], w))
    assert counted["plans"] == counted["kernels_compiled"] == 0


@pytest.mark.parametrize("text", ["x @ y", "x.t() @ y", "x @ y.t()", "x.sin().t() @ y.cos().t()"])
def test_odd_lines_are_aligned_for_the_copy_engine(text):
    x, y = small(599, 601, dtype=torch.float16), small(601, 603, dtype=torch.float16)
    x = x.t().contiguous() if text.startswith(("x.t", "x.sin")) else x
    y = y.t().contiguous() if text.endswith(".t()") else y
    x[-1, -1], y[-1, -1] = torch.inf, torch.nan  # copies of these fill the gaps
    source = check(expression(f"({text}).relu()", "x, y"), (x, y), launches=None)
    assert source.count("copy_box<") >= 2
