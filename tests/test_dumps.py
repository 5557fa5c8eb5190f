"""The debug stream, and each stage that it can show."""

import re
import shutil
import signal
import threading

import pytest
import torch

import jitfuse
from harness import DEVICE, assert_same, dumped, expression, make, messages, run_python, statements

PER_KERNEL = {"fusion_ir_math", "fusion_ir", "schedule", "kernel_ir", "cuda_kernel", "ptx", "cubin", "sass", "ptxas"}
PER_KERNEL |= {"launch_params", "bank_conflict"}


def run(text, *arguments, parameters="x", launches=1, **settings):
    program = expression(text, parameters)
    with jitfuse.configured(**settings):
        assert_same(program.scripted, program.eager, *arguments, launches=launches)


def test_all_stages_appear_in_the_stream_and_as_files(capfd, tmp_path):
    run("x.softmax(1) * 1.37", make(40, 100), dump="all", dump_dir=tmp_path / "a folder")
    stages = {heading.split()[0] for heading, _ in messages(capfd.readouterr().err)}
    assert stages - {"device"} == PER_KERNEL | {"segments", "guards", "timing"}
    files = {path.name.split(".")[1]: path.read_bytes() for path in (tmp_path / "a folder").iterdir()}
    assert set(files) == PER_KERNEL - {"cuda_kernel"} | {"cu"}
    assert files["cubin"].startswith(b"\x7fELF")
    for stage, text in {"cu": b"__global__", "ptx": b".entry fused_", "sass": b"EXIT", "ptxas": b"registers"}.items():
        assert text in files[stage]


def test_a_folder_alone_gets_source_ptx_and_cubin_in_silence(capfd, tmp_path):
    run("x.sin() + 1", make(9), dump_dir=tmp_path)
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".cu", ".cubin", ".ptx"]
    assert capfd.readouterr().err == ""


def test_names_take_any_case_and_spaces(capfd):
    run("x.sin() + 1", make(9), dump=" Schedule ,KERNEL_IR  segments,")
    headings = [heading.split()[0] for heading, _ in messages(capfd.readouterr().err)]
    assert headings == ["segments", "schedule", "kernel_ir"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dump": "ptx,cubn"}, r'(?s)unknown name "cubn".*cubin: .*bank_conflict'),
        ({"max_threads": 16}, "JITFUSE_MAX_THREADS.*at least 32"),
        ({"max_blocks": "many"}, 'JITFUSE_MAX_BLOCKS is "many"'),
        ({"verify": "perhaps"}, "JITFUSE_VERIFY"),
        ({"exclude": "tanh, tnah"}, "no operator's name: tnah"),
        ({"use_edited": True}, "needs JITFUSE_DUMP_DIR"),
        ({"dump_dir": "/dev/null/dumps"}, "JITFUSE_DUMP_DIR.*cannot be made"),
        ({"dump_file": "/dev/null/log"}, "JITFUSE_DUMP_FILE.*cannot be written"),
    ],
)
def test_a_bad_setting_is_named_and_changes_nothing(capfd, settings, message):
    with pytest.raises(ValueError, match=message):
        jitfuse.configure(**{"dump": "schedule", **settings})
    run("x.tanh() + 1", make(9))
    assert capfd.readouterr().err == ""


def test_an_unknown_setting_lists_the_others():
    with pytest.raises(TypeError, match=r"no setting 'dumps'.*dump_dir"):
        jitfuse.configure(dumps="ptx")


def test_help_lists_each_stage(capfd):
    with jitfuse.configured(dump="help"):
        (text,) = dumped(capfd, "help")
    assert set(re.findall(r"^  (\w+):", text, re.M)) >= PER_KERNEL | {"all", "guards", "device"}


def test_a_form_that_cannot_be_had_is_explained(capfd, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "nvdisasm").write_text("not a program")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    run("x.sin() + 1", make(9), dump="sass")
    assert "not available: cannot start the disassembler" in dumped(capfd, "sass")[0]


def test_math_shows_unused_values_on_request(capfd):
    for unused in (False, True):
        program = statements("y = x.cos(); y[:] = x.exp(); return y")
        with jitfuse.configured(dump="fusion_ir_math", dump_unused=unused):
            assert_same(program.scripted, program.eager, make(7), launches=1)
        plan = dumped(capfd, "fusion_ir_math")[0]
        assert re.fullmatch(r"Inputs:\n.*Outputs:\n.*%kernel_math \{\n.* exp .*\}\n\n", plan, re.S)
        assert bool(re.search(r"= cos .*\(unused\)", plan)) == unused


@pytest.mark.parametrize(
    ("text", "shape", "steps"),
    [
        (
            "x.sin() * 2",
            (64, 100),
            ["merge (i0, i1) -> points", "thread{256}: threadIdx.x, vector{4}: vector", "inline in"],
        ),
        ("x.sum(1)", (300, 100), ["merge (i1) -> positions", "reducer{", "slot{"]),
        ("x.t().contiguous()", (256, 256), ["stage in shared memory", "swizzle across"]),
        ("x @ x.t()", (32, 64), ["-> k", "swizzle 16-byte chunk"]),
    ],
)
def test_iteration_domains(capfd, text, shape, steps):
    run(text, make(*shape), dump="fusion_ir")
    (shown,) = dumped(capfd, "fusion_ir")
    assert [step for step in steps if step not in shown] == []


@pytest.mark.parametrize(("no_swizzle", "read"), [(False, "no conflict"), (True, "32 ways")])
@pytest.mark.parametrize("shape", [(256, 256), (64, 256), (301, 256), (256, 301)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_bank_conflicts_of_a_transpose(capfd, no_swizzle, read, shape, dtype):
    run("x.t().contiguous()", make(*shape, dtype=dtype), dump="bank_conflict", no_swizzle=no_swizzle)
    (shown,) = dumped(capfd, "bank_conflict")
    assert shown.startswith("transposed_0:\n")
    assert re.findall(r"(write|read) of 4 bytes: (no conflict|\d+ ways)", shown) == [
        ("write", read),
        ("read", "no conflict"),
    ]


@pytest.mark.gpu
@pytest.mark.skipif(shutil.which("ncu") is None, reason="needs Nsight Compute")
def test_nsight_compute_agrees_on_bank_conflicts(tmp_path):
    source = """
    jitfuse.enable()
    for no_swizzle in (True, False):
        with jitfuse.configured(dump="bank_conflict", no_swizzle=no_swizzle):
            torch.jit.CompilationUnit("def f(x): return x.t().contiguous()\\n").f(torch.ones(1024, 1024, device=device))
    """
    counters = ["l1tex__data_pipe_lsu_wavefronts_mem_shared_op_", "smsp__inst_executed_op_shared_"]
    metrics = [f"{counter}{kind}.sum" for kind in ("st", "ld") for counter in counters]
    result = run_python(tmp_path, source, under=["ncu", "-k", "regex:fused_", "--metrics", ",".join(metrics)])
    counts = [
        [int(n.replace(",", "")) for n in re.findall(rf"{metric} .* ([\d,]+)$", result.stdout, re.M)]
        for metric in metrics
    ]
    measured = [counts[at][kernel] / counts[at + 1][kernel] for kernel in (0, 1) for at in (0, 2)]
    print("wavefronts for each instruction:", measured)
    ways = [int(n or 1) for n in re.findall(r"bytes: (?:no conflict|(\d+) ways)", result.stderr)]
    assert ways == [round(each) for each in measured] == [32, 1, 1, 1]


@pytest.mark.parametrize(
    ("text", "shape", "dtype", "buffers"),
    [
        ("x @ x.t()", (64, 128), torch.float16, {"left", "right", "totals"}),
        ("x.softmax(1)", (4, 4096), torch.float32, {"scratch"}),
        ("x / x.norm(2, 1, True)", (4096, 3), torch.float32, {"staging"}),
    ],
)
def test_bank_conflicts_inside_device_helpers(capfd, text, shape, dtype, buffers):
    run(text, make(*shape, dtype=dtype), dump="bank_conflict")
    (shown,) = dumped(capfd, "bank_conflict")
    assert set(re.findall(r"^([a-z]+)_\d+:$", shown, re.M)) == buffers
    assert "read of" in shown
    assert not re.search(r"read of 16 bytes: \d+ ways", shown)


def test_launch_parameters_at_each_launch(capfd):
    program, x = expression("x.softmax(0) * y", "x, y"), make(50, 300)
    with jitfuse.configured(dump="launch_params", max_blocks=2, max_threads=64):
        for _ in range(4):
            program.scripted(x, x)
    shown = dumped(capfd, "launch_params")
    assert len(shown) == jitfuse.counters()["launches"] == 4
    for part in (
        "grid: 2\n",
        "block: 64\n",
        "cluster: 1\n",
        "index width: 32",
        f"in_0 = {x.data_ptr():#x}, 15000 elements",
    ):
        assert part in shown[-1]
    assert re.search(r"clamped: blocks, from \d+, by JITFUSE_MAX_BLOCKS; threads, from 256", shown[-1])
    assert re.search(r"registers: \d+" if DEVICE == "cuda" else "registers: none", shown[-1])


def test_guards_say_why_a_plan_is_new(capfd):
    program = expression("x.sin() + y", "x, y")
    with jitfuse.configured(dump="guards"):
        program.scripted(make(4, 6), make(4, 6))
        program.scripted(make(4, 6), make(4, 1))
    first, second = dumped(capfd, "guards")
    assert "x to be a Float tensor of rank 2" in first
    assert re.match(r"plan 1 needs .*y\.size\(1\).*, but y\.size\(1\) is 1", second)


def test_the_device_is_described_once(tmp_path):
    source = """
    jitfuse.enable()
    for text in ("x + 1", "x.sin()"):
        torch.jit.CompilationUnit("def f(x): return " + text + "\\n").f(torch.ones(3, device=device))
    """
    ((heading, text),) = messages(run_python(tmp_path, source, JITFUSE_DUMP="device").stderr)
    assert heading == "device"
    assert re.search(r"(GPU 0: .*driver for CUDA|emulator).*\nsm_\d+, .*\nNVRTC \d+\.\d+, target sm_\d+", text)


def test_threads_do_not_interleave(tmp_path):
    program, x = expression("x.sin() + 1"), make(9)
    program.scripted(x)
    with jitfuse.configured(dump="launch_params", dump_file=tmp_path / "log.txt"):
        threads = [threading.Thread(target=lambda: [program.scripted(x) for _ in range(50)]) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    (log,) = tmp_path.glob("log.[0-9]*.txt")
    shown = messages(log.read_text())
    assert len(shown) == 200
    assert len({re.sub(r"0x\w+", "", text) for _, text in shown}) == 1


ENDING = """
import os, signal, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
jitfuse.enable()
f = torch.jit.CompilationUnit("def f(x, i): return x.sin()[i] * 2\\n").f
x, i = torch.ones(4, device=device), torch.tensor([1, 2], device=device)
f(x, i)
{ending}
"""
ENDINGS = {
    "abort": ("f(x, i); os.abort()", -signal.SIGABRT),
    "kill": ("f(x, i); os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL),
    "assertion": ("try: f(x, i + 9).cpu()\nexcept RuntimeError: os.abort()", -signal.SIGABRT),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_dumps_are_complete_however_the_process_ends(tmp_path, ending):
    code, status = ENDINGS[ending]
    settings = {"JITFUSE_DUMP": "all", "JITFUSE_DUMP_FILE": str(tmp_path / "log")}
    run_python(tmp_path, ENDING.format(ending=code), status, **settings)
    (log,) = tmp_path.glob("log.[0-9]*")
    shown = messages(log.read_text())
    assert {heading.split()[0] for heading, _ in shown} >= PER_KERNEL
    assert [heading.split()[0] for heading, _ in shown[-2:]] == ["launch_params"] * 2
    assert re.sub(r"0x\w+", "", shown[-1][1]) == re.sub(r"0x\w+", "", shown[-2][1])


@pytest.mark.parametrize(("ending", "status", "count"), [("", 0, 1), ("os._exit(3)", 3, 0)])
def test_a_buffered_stream_is_written_at_exit(tmp_path, ending, status, count):
    result = run_python(
        tmp_path, ENDING.format(ending=ending), status, JITFUSE_DUMP="schedule", JITFUSE_DUMP_BUFFERED="on"
    )
    assert len(messages(result.stderr)) == count


def test_the_pass_logs_the_graph_before_and_after(tmp_path):
    log = run_python(tmp_path, ENDING.format(ending=""), PYTORCH_JIT_LOG_LEVEL="capture").stderr
    before, after = log.split("Before capturing regions:")[1].split("After capturing regions:")
    assert "aten::sin" in before
    assert ["jitfuse::Region" in graph for graph in (before, after)] == [False, True]


def test_passes_shows_the_time_and_result_of_each(capfd):
    run("x.softmax(1) * 1.39", make(40, 100), dump="passes")
    shown = {heading.removeprefix("passes of "): text for heading, text in messages(capfd.readouterr().err)}
    order = ["specialize", "segment", "choose_schedule", "lower", "vectorize", "bind_sizes", "generate_cuda"]
    assert [name for name in shown if name in order] == order
    assert all(re.match(r"\d+\.\d ms\n", text) for text in shown.values())
    for name, text in {"segment": "%kernel_math", "choose_schedule": "rows", "generate_cuda": "__global__"}.items():
        assert text in shown[name]
