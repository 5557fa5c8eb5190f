"""The manual's examples run, and print what it shows. No fenced block is without a check."""

import ast
import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

import document_settings
import jitfuse
from harness import DEVICE
from test_build import CMAKE

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
FENCE = re.compile(r"^( *)(```+|~~~+)([^\n]*)\n(.*?)^\1\2$", re.M | re.S)


class Block(NamedTuple):
    page: str
    section: str
    language: str
    text: str


def blocks_of(page):
    for found in FENCE.finditer(PAGES[page]):
        section = re.findall(r"^#+ (.*)", FENCE.sub("", PAGES[page][: found.start()]), re.M)[-1]
        yield Block(page, section, found[3], textwrap.dedent(found[4]))


BLOCKS = [block for page in PAGES for block in blocks_of(page)]


def blocks(language, page=None):
    return [block for block in BLOCKS if block.language == language and page in (None, block.page)]


def commands(page=None):
    lines = "".join(block.text for block in blocks("sh", page)).replace("\\\n", "").splitlines()
    return [re.sub(r"\s+#.*", "", line) for line in lines]


def shown(section, page="debugging.md"):
    (block,) = (block for block in blocks("", page) if block.section == section)
    return block.text


IS_H100 = DEVICE == "cuda" and torch.cuda.get_device_name() == "NVIDIA H100 80GB HBM3"
EXPORTS_SCRIPT = "script" in torch.jit.__all__  # the examples are written for releases that do


def run(folder, command, status=0, **variables):
    """As a user would in a shell, where `python` and `cmake` are this environment's."""
    tools = {"python": sys.executable, "cmake": CMAKE or "false"}
    script = "".join(f'{name}() {{ {shlex.quote(path)} "$@"; }}\n' for name, path in tools.items()) + command
    paths = [str(Path(jitfuse.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    if not EXPORTS_SCRIPT:
        (folder / "site").mkdir(exist_ok=True)
        (folder / "site" / "sitecustomize.py").write_text(
            "import jitfuse._torchscript as t; t.restore_names(); t.hide_deprecations()"
        )
        paths.append(str(folder / "site"))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1", **variables}
    if DEVICE == "cpu":
        environment["JITFUSE_EMULATE"] = "1"
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def write_script(path, *parts):
    path.write_text("\n".join(parts).replace('"cuda"', f'"{DEVICE}"'))


def assert_printed(text, example):
    """All but what changes with the run, the device or a helper's source. In the example, … stands for anything."""
    varying = [r"(?<=_)[0-9a-f]{8}\b", r"0x[0-9a-f]+", r"-?\d\.\d{7,}", r"(?<=number )\d+", r"(?<=difference-)\w+"]
    varying += [r"\bcuda:0|\bcpu\b", r"(?<=has faulted: ).*"]
    if DEVICE == "cuda" and not IS_H100:
        varying += [r"(?<=schedule: ).*", r"(?<=limits: ).*"]
    text, example = (re.sub("|".join(varying), "", each) for each in (text, example))
    found = re.search(".*?".join(map(re.escape, example.split("…"))), text, re.S)
    assert found, f"{text}\nlacks\n\n{example}"


# The sections of the architecture page that show a dump, with its stages.
TOUR = {
    "Capture": "",
    "Trace": "fusion_ir_math",
    "Guards": "guards",
    "Fuse": "segments",
    "Schedule": "schedule",
    "Lower": "kernel_ir",
    "Print and compile": "cuda_kernel",
    "Launch": "launch_params",
    "Backward": "fusion_ir_math",
    "Backward's kernel": "schedule,kernel_ir",
}

# Blocks without a language, of which each needs a test of its own or a reason to have none.
PLAIN_BLOCKS = [
    *(("architecture.md", section) for section in TOUR),
    ("debugging.md", "Why is it slow?"),
    ("debugging.md", "Why did it recompile?"),
    ("debugging.md", "Why is it wrong?"),
    ("debugging.md", "Why did it crash?"),
    ("debugging.md", "When the process dies"),
    ("operators.md", "All lowerings"),  # opinfo/test_manual.py holds it against the table
]

# Commands that are not run here, and why. What they name must still exist.
NOT_RUN = {
    r"pip install ": "it changes the environment; scripts/check-packages installs the package",
    r"scripts/test\b": "it is this suite",
    r"scripts/field\b": "it installs packages, and needs a GPU",
    r"scripts/demo$": "it builds the checkout; test_interface.py runs the demo",
    r"python -m jitfuse doctor$": "test_faults.py runs it",
    r"(ulimit -s \d+; |JITFUSE_\w+=\w+ )?python benchmarks/": "it takes minutes, and most need a GPU",
    r"cmake --build build/host$": "test_host.py builds the example",
    r"JITFUSE_REPORT=1 build/host/fused_forces potential\.pt cuda 4$": "test_host.py runs it so",
}


def runnable(page):
    return [command for command in commands(page) if not any(re.match(rule, command) for rule in NOT_RUN)]


def test_no_block_escapes():
    assert sum(len(re.findall(r"^\s*(?:```|~~~)", text, re.M)) for text in PAGES.values()) == 2 * len(BLOCKS)
    assert [page for page, text in PAGES.items() if re.search(r"\n\n( {4}|\t)", FENCE.sub("", text))] == []
    assert {block.language for block in BLOCKS} == {"python", "sh", "cpp", "cmake", ""}
    assert [(block.page, block.section) for block in blocks("")] == PLAIN_BLOCKS
    assert [page for page in PAGES if runnable(page)] == ["cpp.md", "debugging.md"]
    assert [rule for rule in NOT_RUN if not any(re.match(rule, command) for command in commands())] == []


def is_test(block):
    return "def test_" in block.text


def run_page(folder, page):
    """Runs the page's Python as one script, and gives what it prints and its launches."""
    examples = [block.text for block in blocks("python", page) if not is_test(block)]
    write_script(folder / "model.py", *examples, "print(jitfuse.counters() | {'cuts': jitfuse.cuts()})")
    *lines, last = run(folder, "python model.py").stdout.splitlines(keepends=True)
    counters = ast.literal_eval(last)
    assert (counters["fallbacks"], counters["cuts"]) == (0, 0)
    return "".join(lines), counters["launches"]


LAUNCHES = {"README.md": 2, "compile.md": 6, "architecture.md": 2, "serving.md": 24, "usage.md": 1, "training.md": 3}


@pytest.mark.parametrize("page", sorted({block.page for block in blocks("python")} - {"debugging.md"}))
def test_the_python_of_a_page_fuses(tmp_path, page):
    assert run_page(tmp_path, page)[1] == LAUNCHES[page]


@pytest.mark.skipif(DEVICE == "cuda" and not IS_H100, reason="the page shows an H100's schedules")
def test_the_tour_shows_real_dumps(tmp_path):
    write_script(tmp_path / "model.py", blocks("python", "architecture.md")[0].text)
    log = run(tmp_path, "python model.py", JITFUSE_DUMP=",".join(TOUR.values()), PYTORCH_JIT_LOG_LEVEL="capture").stderr
    captured = "".join(re.findall(r"^\[DUMP capture\S+ (.*\n)", log, re.M))
    messages = re.findall(r"^== jitfuse: (\w+)(.*?)(?=^== |\Z)", log, re.M | re.S)
    for section, stages in TOUR.items():
        printed = "".join(text for stage, text in messages if stage in stages.split(",")) if stages else captured
        assert_printed(printed, shown(section, "architecture.md"))


def test_explaining(tmp_path):
    printed, launches = run_page(tmp_path, "debugging.md")
    assert launches == 8
    assert_printed(printed, shown("Why is it slow?"))
    assert_printed(printed, shown("Why did it recompile?"))
    assert "fused_softmax_mul_tanh" in (tmp_path / "top_scores.html").read_text()
    (command,) = runnable("debugging.md")
    assert "1 region, 2 launches, 1 library step, 0 operators left out" in run(tmp_path, command).stdout
    assert "fused_softmax_mul_tanh" in (tmp_path / "saved.html").read_text()


def write_calls(folder, *calls):
    write_script(folder / "model.py", blocks("python", "debugging.md")[0].text, "jitfuse.enable()", *calls)


def test_a_difference_is_reported_as_shown(tmp_path):
    write_calls(tmp_path, "top_scores(x, weight, picks)")
    run(tmp_path, "python model.py", JITFUSE_DUMP_DIR="dumps")
    (source,) = tmp_path.glob("dumps/fused_sum_index_mul*.cu")
    source.write_text(source.read_text().replace("0.25f", "0.26f"))
    done = run(tmp_path, "python model.py", 1, JITFUSE_DUMP_DIR="dumps", JITFUSE_USE_EDITED="1", JITFUSE_VERIFY="1")
    assert_printed(done.stderr, shown("Why is it wrong?"))


def test_a_fault_and_its_launches_are_reported_as_shown(tmp_path):
    write_calls(tmp_path, "top_scores(x, weight, picks)", "top_scores(x, weight, picks + len(x))")
    run(tmp_path, "python model.py", 1, JITFUSE_SYNC="1", JITFUSE_DUMP="launch_params", JITFUSE_DUMP_FILE="log.txt")
    (log,) = tmp_path.glob("log*.txt")
    assert_printed(log.read_text(), shown("Why did it crash?"))
    assert_printed(log.read_text(), shown("When the process dies"))


@pytest.mark.parametrize("block", list(filter(is_test, blocks("python"))), ids=lambda block: block.page)
def test_the_example_tests_pass(tmp_path, block):
    write_script(tmp_path / "test_model.py", blocks("python", block.page)[0].text, block.text)
    printed = run(tmp_path, "python -m pytest -q -p pytest_jitfuse --strict-markers test_model.py").stdout
    assert re.search(rf"^{block.text.count('def test_')} passed(, \d+ warnings?)? in ", printed, re.M)


@pytest.mark.skipif(CMAKE is None, reason="needs CMake")
def test_the_commands_for_hosts(tmp_path):
    """The example is configured but not built, and a program that only looks for jitfuse stands in for the user's."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "host.cpp").write_text(
        "#include <cstdio>\n#include <dlfcn.h>\n"
        'int main() { std::puts(dlsym(RTLD_DEFAULT, "jitfuse_counter") ? "preloaded" : "alone"); }\n'
    )
    libraries = shlex.quote(f"{torch.__path__[0]}/lib")
    run(tmp_path, f"c++ host.cpp -o host -L{libraries} -Wl,-rpath,{libraries},--no-as-needed -ltorch_cpu -ldl")
    done = run(tmp_path, "\n".join(runnable("cpp.md")))
    assert done.stdout.startswith("preloaded\n")
    assert "jitfuse stays off" not in done.stderr
    assert torch.jit.load(tmp_path / "potential.pt", DEVICE)(torch.rand(4, 3, device=DEVICE)).isfinite()
    assert re.search(r"\bfused_forces\b", run(tmp_path, "cmake --build build/host --target help").stdout)


@pytest.mark.skipif(CMAKE is None, reason="needs CMake")
@pytest.mark.parametrize("block", blocks("cmake"), ids=lambda block: block.page)
def test_the_cmake_lines_link_the_library(tmp_path, block):
    (tmp_path / "host.cpp").write_text('#include <jitfuse.h>\nint main() { return jitfuse_counter("launches"); }\n')
    start = "cmake_minimum_required(VERSION 3.22)\nproject(host CXX)\nadd_executable(host host.cpp)\n"
    (tmp_path / "CMakeLists.txt").write_text(start + block.text)
    package = shlex.quote(str(Path(jitfuse.__file__).with_name("cmake")))
    run(tmp_path, f"cmake -S . -B build -Djitfuse_DIR={package} && cmake --build build")
    assert "libjitfuse.so" in run(tmp_path, "ldd build/host").stdout


def sources(*patterns):
    return "\n".join(path.read_text() for pattern in patterns for path in sorted(ROOT.glob(pattern)))


def spans(text):
    return re.findall(r"`([^`]+)`", FENCE.sub("", text))


def test_the_cpp_is_quoted_from_the_source():
    code = " ".join(sources("csrc/**/*.cpp", "csrc/**/*.h", "examples/**/*.cpp").split())
    pieces = [" ".join(piece.split()) for block in blocks("cpp") for piece in block.text.split("\n\n")]
    assert [piece for piece in pieces if piece not in code] == []


def test_the_guide_to_lowerings_names_what_exists():
    named = spans(PAGES["adding-operators.md"])
    files = [name for name in named if re.fullmatch(r"[\w/]+\.(h|cpp|py)", name)]
    folders = [ROOT, ROOT / "csrc", ROOT / "csrc" / "aten"]
    assert [name for name in files if not any((folder / name).exists() for folder in folders)] == []
    families = {path.name for path in ROOT.glob("csrc/aten/*.cpp") if re.search(r"\nvoid define_", path.read_text())}
    assert families - set(files) == set()
    words = set(re.findall(r"\w+", sources("csrc/aten/*", "csrc/ir/*.h"))) | set(jitfuse.__all__)
    assert {name for name in named if name.isidentifier() and not name.endswith("_")} - words == set()
    for prefix, header in [("call.", "call.h"), ("table.", "table.h")]:
        members = {re.match(r"\w+\.(\w+)", name)[1] for name in named if name.startswith(prefix)}
        assert members - set(re.findall(r"(\w+)\(", sources(f"csrc/aten/{header}"))) == set()


def takers_of_flags(words):
    """The sources that declare the flags of a command, or nothing for a program that is not ours."""
    if "scripts/test" in words:
        return sources("tests/**/conftest.py")
    if "scripts/field" in words:
        return sources("benchmarks/field/run.py")
    if words[:3] == ["python", "-m", "jitfuse"]:
        return sources("python/jitfuse/__main__.py", "python/jitfuse/_explain_command.py")
    return sources(*[word for word in words if re.match(r"(scripts|benchmarks)/", word)][:1])


def test_commands_name_scripts_flags_and_tests_that_exist():
    inline = [
        span for text in PAGES.values() for span in spans(text) if re.match(r"(\S+=\S+ )?(python |scripts/)", span)
    ]
    tests = " ".join(re.findall(r"^def (test_\w+)", sources("tests/**/test_*.py"), re.M))
    missing = []
    for command in commands() + inline:
        words = shlex.split(command)
        paths = [word for word in words if re.match(r"(benchmarks|docs|examples|scripts|tests)/", word)]
        missing += [(command, path) for path in paths if not (ROOT / path).exists()]
        if declared := takers_of_flags(words):
            flags = [word.split("=")[0] for word in words if word.startswith("--")]
            choices = re.findall(r"^python (?:-m jitfuse|\S+\.py) ([a-z-]+)(?: |$)", command)
            missing += [(command, word) for word in flags + choices if f'"{word}"' not in declared]
        missing += [(command, word) for word in re.findall(r" -k (?!name\b)(\w+)", command) if word not in tests]
    assert missing == []


def first_column(page, head):
    """What is in backticks at the start of each row of the table with this heading."""
    (rows,) = re.findall(rf"^\| {head} \|.*\n((?:\|.*\n)+)", PAGES[page], re.M)
    return {name for row in rows.splitlines() for name in spans(row.split("|")[1])}


def test_the_page_of_settings_is_current():
    assert document_settings.updated(PAGES["settings.md"]) == PAGES["settings.md"]


def test_the_variables_that_are_read_are_those_that_are_documented():
    read = {f"JITFUSE_{name.upper()}" for name, *_ in jitfuse._C.settings()}
    assert read == first_column("settings.md", "variable")
    of_scripts = set(re.findall(r"\$\{(JITFUSE_\w+)", sources("scripts/setup")))
    assert set(re.findall(r"JITFUSE_\w+", "".join(PAGES.values()))) - read - of_scripts == set()


def test_the_stages_of_dumps_are_those_that_are_documented():
    with pytest.raises(ValueError, match="takes a list of") as refusal:
        jitfuse.configure(dump="nonsense")
    assert set(re.findall(r"^  (\w+)", str(refusal.value), re.M)) - {"all", "help"} == first_column(
        "settings.md", "stage"
    )
