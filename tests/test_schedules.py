"""Each schedule is reached, gives eager's answers, and gives the same bits every time."""

import math
import re
import subprocess
import sys

import pytest
import torch

import jitfuse
from harness import DEVICE, Program, assert_same, expression, logging_kernels, make, name_of, tensors

F32, BF16, F64 = torch.float32, torch.bfloat16, torch.float64
SOFTMAX, COLUMN_SOFTMAX = "torch.softmax(x, -1)", "torch.softmax(x, 0)"
NORM = "torch.layer_norm(x, [x.size(-1)], x[0], x[-1])"
MOMENTS = "x.mean({0}), x.var({0}), x.abs().amax({0})"


@pytest.fixture
def run(capfd):
    """Checks one call, and gives the sources of its kernels."""

    def check(text, x, launches=1):
        program = text if isinstance(text, Program) else expression(text)
        with logging_kernels():
            got = assert_same(program.scripted, program.eager, x, launches=launches)
        torch.testing.assert_close(tensors(program.scripted(x)), tensors(got), rtol=0, atol=0, equal_nan=True)
        log = re.sub(r"^\[DEBUG [^]]*\] ", "", capfd.readouterr().err, flags=re.M)
        return re.findall(r"Fused TE CUDA kernel:\n(.*?)gpu_block_extents", log, re.S)

    return check


def assert_kernel_has(source, *wanted):
    kernel = source[source.index("// Operators") :]
    assert [text for text in wanted if text not in kernel] == [], kernel[:300]


SCHEDULES = [
    (SOFTMAX, (3000, 3), ["pointwise", "unrolled", "store_across_warp"]),
    (NORM, (2500, 7), ["pointwise", "load_across_warp", "store_across_warp"]),
    ("x.sum(1), x.argmax(1)", (3000, 5), ["pointwise", "unrolled"]),
    ("torch.cross(x, x.flip(0) + 1, dim=1)", (3000, 3), ["store_across_warp"]),
    (SOFTMAX, (301, 24), ["rows in registers"]),
    (SOFTMAX, (270, 33), ["ragged rows in registers"]),
    ("x.sum(1)", (270, 27), ["ragged rows"]),
    (NORM, (270, 1024), ["rows in registers", "block_reduce"]),
    (NORM, (5, 1009), ["ragged rows in registers"]),
    (SOFTMAX, (3, 16384), ["rows in registers"]),
    (SOFTMAX, (3, 40000), ["in shared memory across a cluster", "copy_async", "cluster_reduce"]),
    (NORM, (2, 50021), ["ragged rows in shared memory across a cluster"]),
    (MOMENTS.format(1), (270, 600), ["rows,", "Welford<float>", "total_0, total_1, total_2"]),
    ("x.sum(1)", (9, 4099), ["ragged rows"]),
    ("x.sum()", (300, 1001), ["rows across the grid", "grid_reduce"]),
    (MOMENTS.format(1), (3, 140000), ["rows across the grid", "Welford<float>", "total_0, total_1, total_2"]),
    ("x.sum(0)", (40, 2052), ["columns,"]),
    ("x.abs().sum(0)", (300_007, 3), ["columns across the grid"]),
    (MOMENTS.format(0), (8000, 264), ["columns across the grid", "Welford<float>", "total_0, total_1, total_2"]),
    (COLUMN_SOFTMAX, (50, 520), ["columns in registers"]),
    (COLUMN_SOFTMAX, (1500, 41), ["columns across the grid", "grid_sync"]),
    ("(x - x.mean(0)) / x.std(0), x.mean(0)", (1300, 136), ["grid_send", "grid_sync", "grid_receive"]),
    ("x.logsumexp(1)", (2, 20011), ["ragged rows", "SumOfExponentials"]),
    ("(x * x[:, :1]).sin()", (3, 2051), ["odd rows"]),
    ("x.cumsum(1)", (5, 5003), ["block_scan"]),
    ("x.cumsum(1) * x", (70, 24), ["block_scan"]),
    ("x.cumsum(0)", (11, 4400), ["columns", "block_scan"]),
    ("x.t().contiguous()", (136, 200), ["transposing"]),
    ("x + x.t() * 2", (131, 131), ["transposing"]),
    ("x.permute(0, 2, 3, 1).relu().contiguous()", (3, 40, 13, 12), ["transposing"]),
    ("x[:, None, 0] * x[None, :, 1] - x[:, None, 2] / x[None, :, 3].exp() + x[:, 0] * x[:, 2]", (524, 4), ["reused"]),
]


@pytest.mark.parametrize("dtype", [F32, BF16], ids=name_of)
@pytest.mark.parametrize(
    ("text", "shape", "wanted"), SCHEDULES, ids=[f"{text}-{shape}" for text, shape, _ in SCHEDULES]
)
def test_schedule(run, text, shape, wanted, dtype):
    (source,) = run(text, make(*shape, dtype=dtype))
    assert_kernel_has(source, *wanted)


def test_long_rows_hand_on_what_is_costly_to_repeat(run):
    (source,) = run("torch.softmax(x / x[:, :1].exp(), 1)", make(2, 20011))
    assert_kernel_has(source, "handed on in shared memory across a cluster", "SumOfExponentials")
    assert source.count("divide(x_") == 2  # for the middle of the row, and for its ends


NORM_GRADIENTS = """
def f(x):
    g, h = x[0], x[1]
    dx = g - g.mean(-1, keepdim=True) - h * (g * h).mean(-1, keepdim=True)
    return dx, dx.relu(), dx.abs().sum([0, 1]), (g * h).view(-1, h.size(-1)).mean(0), g.amax([0, 1]), h.sum(-1)
"""


@pytest.mark.parametrize(
    ("shape", "dtype", "wanted"),
    [((7, 77, 760), BF16, "a step ahead"), ((3, 181, 37), F32, "vector 1]"), ((2, 270, 16), F64, "vector 2]")],
    ids=str,
)
def test_rows_and_columns_from_one_read(run, shape, dtype, wanted):
    (source,) = run(Program(NORM_GRADIENTS), make(2, *shape, dtype=dtype))
    assert_kernel_has(source, "two-way", "grid_collect", wanted)


def test_rows_and_columns_part_for_the_calls_that_need_it():
    program = expression("(x * 1.0078125 - x.mean(1, keepdim=True)).square().sum(0)")
    for shape, launches in [((530, 32), 1), ((811, 32), 1), ((9, 32), 2), ((530, 12), 2), ((600, 32), 1)]:
        assert_same(program.scripted, program.eager, make(*shape), launches=launches)
    assert jitfuse.counters()["plans"] == 1


@pytest.mark.parametrize(
    "text",
    [
        "(x * x.sum(1, keepdim=True).flip(0)).sum(0)",
        "(x - x.mean(0)).sum(1)",
        "(x * x.amax(1, keepdim=True)).softmax(0)",
    ],
)
def test_columns_that_need_more_than_their_own_row_stay_apart(run, text):
    assert "two-way" not in "".join(run(text, make(530, 20), launches=2))


def test_rows_and_columns_without_asynchronous_copies(run):
    with jitfuse.configured(max_arch="sm_75"):
        (source,) = run("x.sum(0), x.var(1)", make(530, 20))
    assert_kernel_has(source, "two-way")
    assert jitfuse._C.compile_with_nvrtc(source, 75)


@pytest.mark.parametrize(("axes", "wanted"), [([0, 1], "rows across the grid"), ([0], "columns across the grid")])
def test_few_laborious_elements_are_spread_over_many_blocks(run, axes, wanted):
    (source,) = run(f"x.abs().lgamma().sum({axes})", make(2000, 32, dtype=F64))
    assert_kernel_has(source, wanted, "[unroll 1,", "vector 1]")


def test_many_tiles_in_registers_use_the_opaque_zero(run):
    assert_kernel_has(run(SOFTMAX, make(2, 16384))[0], "opaque_zero()")


@pytest.mark.parametrize(
    ("architecture", "length", "wanted"),
    [(86, 17000, "rows in shared memory,"), (80, 70001, "rows across the grid"), (75, 17000, "rows across the grid")],
)
def test_long_rows_on_older_gpus(run, architecture, length, wanted):
    with jitfuse.configured(max_arch=f"sm_{architecture}"):
        (source,) = run(f"{SOFTMAX}, x.var(1)", make(2, length * (1 if architecture > 75 else 4)))
    assert_kernel_has(source, wanted)
    assert jitfuse._C.compile_with_nvrtc(source, architecture)


@pytest.mark.parametrize("length", [0, 1, 2, 127, 3_000_017])
@pytest.mark.parametrize("axis", [0, 1])
def test_row_lengths(run, axis, length):
    x = make(length, 2) if axis == 0 else make(2, length)
    extremes = f", x.argmin({axis}), x.amax({axis})" if length > 0 else ""
    run(f"x.sum({axis}), x.mean({axis}){extremes}", x)


def test_a_long_running_sum_is_cut_into_chunks():
    program = expression("x.cumsum(-1)")
    for shape in ((2, 70_001), (3, 5000), (2, 9), (2, 131_072)):
        assert_same(program.scripted, program.eager, make(*shape, dtype=torch.int32), launches=3)


def test_a_row_of_millions_is_reduced_and_used_in_one_kernel(run):
    assert_kernel_has(run("x / x.abs().sum()", make(1_200_007))[0], "grid_sync")


@pytest.mark.parametrize("shape", [(300, 5), (300, 200), (2, 40000), (1, 400_000)], ids=str)
@pytest.mark.parametrize("columns", [False, True])
def test_variance_far_from_zero(run, shape, columns):
    x = make(*shape) / 2 + 1e4
    x = x.t().contiguous().t() if columns else x
    run("x.var(1)", x)
    run("(x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True)", x)


@pytest.mark.parametrize("length", [3, 100, 2051, 40000])
@pytest.mark.parametrize("columns", [False, True])
def test_infinities_and_nan(run, length, columns):
    x = make(7, length)
    x[0], x[1, 1:], x[2, -1], x[3, length // 2], x[4, 0] = -math.inf, -math.inf, math.inf, math.nan, -math.inf
    x = x.t().contiguous().t() if columns else x
    x[5, :2] = math.inf
    run("torch.softmax(x, 1), x.sum(1), x.amax(1), x.argmax(1), x.var(1), x.logsumexp(1)", x)


@pytest.mark.parametrize("dtype", [F64, torch.uint8, torch.int64, torch.bool], ids=name_of)
@pytest.mark.parametrize(("shape", "axis"), [((270, 500), 1), ((2, 300_001), 1), ((3000, 48), 0)], ids=str)
def test_other_widths(run, shape, axis, dtype):
    run(f"x.sum({axis}), x.amin({axis}), x.any({axis})", make(*shape, dtype=dtype))


def test_an_outer_size_above_65535(run):
    run("x.amax(1), x.sum(1)", make(70_000, 3, 2)[..., 0].t().contiguous().t())
    run(
        "x.transpose(1, 2).contiguous()",
        make(66_000, 16, 16, dtype=torch.uint8) if DEVICE == "cuda" else make(70, 16, 16),
    )


def test_reduced_axes_on_both_sides_of_a_kept_one(run):
    assert_kernel_has(run("x - x.mean([0, 2, 3], keepdim=True)", make(40, 3, 28, 28))[0], "rows")


def test_short_inner_axes_are_reduced_second(run):
    x = make(2, 40, 20, 20).contiguous(memory_format=torch.channels_last)
    assert_kernel_has(run("torch.group_norm(x, 8)", x, launches=3)[0], "columns")


def test_cropped_rows_keep_their_wide_loads(run):
    assert_kernel_has(run("x[:, :-3].logsumexp(1), x[:, :-3].sum(1)", make(300, 4096))[0], "cropped", "load<float, 4>")


def test_a_sum_over_neighbouring_planes_loads_each_once(run):
    x = make(68, 512, 512)
    x[0, 0, -1] = torch.nan  # which is cropped
    source = run("(x[1:, :, :-1] - x[:-1, :, :-1]).abs().sum()", x, launches=2)[0]
    assert source[source.index("// Operators") :].count("load<float, 4>") == 3  # for two differences


@pytest.mark.parametrize("shape", [(201, 12800), (9001, 256)])
def test_the_variance_of_many_columns_takes_a_step_at_a_time(run, shape):
    x = make(*shape, dtype=torch.float16)
    x[:, 0], x[:, 1], x[0, 2], x[0, 3], x[-1, 4], x[-1, 5] = 3, x[:, 1] + 1000, 6e4, torch.inf, torch.nan, -3e4
    assert_kernel_has(run("x.float().var(0)", x)[0], "ShortWelford<float> partial")


def test_a_few_columns_fill_the_device_without_meeting(run):
    (source,) = run("torch.erf(x).sum(0)", make(333, 1023, dtype=BF16))
    assert "grid_reduce" not in source[source.index("// Operators") :]
    assert_kernel_has(source, "columns", ", 8 to a block")


def test_a_result_that_needs_other_rows_is_another_kernel(run):
    run("x - x.sum(1)", make(64, 64), launches=2)
    run("x.sum(0), x.sum(1)", make(64, 64))  # two kernels in one launch
    run("x.softmax(1).t().contiguous()", make(64, 48), launches=2)


def test_changing_lengths_compile_few_kernels():
    program = expression("torch.softmax(x * 1.03125, -1)")
    for length in range(20, 700, 7):
        assert_same(program.scripted, program.eager, make(2 + length % 5, length), launches=1)
    assert jitfuse.counters()["plans"] == 1
    assert jitfuse.counters()["kernels_compiled"] <= 16


def test_an_index_out_of_range_names_the_operator():
    source = f"""
import torch, jitfuse
jitfuse.enable(emulate={DEVICE == "cpu"})
f = torch.jit.CompilationUnit("def f(x, t): return torch.ops.aten.nll_loss(x.exp(), t)\\n").f
x = torch.randn(4, 3, device="{DEVICE}")
for target in (2, 3):
    print(f(x, torch.full([4], target, device=x.device)).item(), jitfuse.counters()["fallbacks"])
"""
    result = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=False)
    assert result.returncode != 0
    assert "an index of nll_loss is out of range" in result.stderr + result.stdout


@pytest.mark.gpu
def test_a_grid_sync_survives_other_work_on_the_gpu():
    program, x = expression("x / x.abs().sum()"), make(1 << 23)
    want = assert_same(program.scripted, program.eager, x, launches=1)
    matrix, streams, results = make(4096, 4096), [torch.cuda.Stream() for _ in range(4)], []
    torch.cuda.synchronize()
    for _ in range(20):
        for stream in streams:
            with torch.cuda.stream(stream):
                matrix @ matrix
                results.append(torch.equal(program.scripted(x), want) if stream is streams[0] else program.scripted(x))
    torch.cuda.synchronize()
    assert all(result is True or torch.equal(result, want) for result in results)


@pytest.mark.gpu
@pytest.mark.parametrize("text", ["x.sum()", "x / x.abs().sum()", "x.view(4, -1).softmax(1)"])
def test_replay_in_a_callers_cuda_graph(text):
    program, x = expression(text), make(1 << 19)
    program.scripted(x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = program.scripted(x)
    for _ in range(3):
        x.copy_(make(1 << 19))
        graph.replay()
        assert torch.equal(y, program.scripted(x))
    assert jitfuse.counters()["fallbacks"] == 0


@pytest.mark.gpu
def test_reductions_of_more_than_two_to_the_31_elements():
    x = torch.randint(256, (2**16 + 3, 2**15 + 17), dtype=torch.uint8, device="cuda")
    for text in ("x.amin(1), x.sum(1)", "x.sum(0)", "x.sum()", "x.t().contiguous()"):
        program = expression(text)
        assert all(map(torch.equal, tensors(program.scripted(x)), tensors(program.eager(x))))
    assert (jitfuse.counters()["launches"], jitfuse.counters()["fallbacks"]) == (4, 0)
