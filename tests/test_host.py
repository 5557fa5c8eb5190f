"""libjitfuse.so in programs without Python, and in the wrong PyTorch."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from harness import DEVICE, run_python, shared_library
from test_build import CMAKE

EXAMPLE = Path(__file__).parents[1] / "examples" / "host"
EMULATION = {"JITFUSE_EMULATE": "1"} if DEVICE == "cpu" else {}


def run(*command, **variables):
    done = subprocess.run(
        command, env={**os.environ, **EMULATION, **variables}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def library_path(*options):
    return run(sys.executable, "-m", "jitfuse", "library-path", *options).stdout.strip()


@pytest.mark.skipif(CMAKE is None, reason="needs CMake")
def test_the_example_host_preloaded_and_linked(tmp_path):
    roots = [f"-DTORCH_ROOT={Path(torch.__file__).parent}", f"-Djitfuse_DIR={library_path('--cmake')}"]
    run(CMAKE, "-S", EXAMPLE, "-B", tmp_path, *roots)
    run(CMAKE, "--build", tmp_path)
    run(sys.executable, EXAMPLE / "potential.py", tmp_path / "potential.pt")
    library = library_path()

    def energies(program, **variables):
        done = run(tmp_path / program, tmp_path / "potential.pt", DEVICE, "4", JITFUSE_REPORT="1", **variables)
        return [float(line) for line in done.stdout.split()], done.stderr

    want, _ = energies("fused_forces", JITFUSE_DISABLE="1")
    assert len(want) == 4
    for got, log in (energies("forces", LD_PRELOAD=library), energies("fused_forces")):
        assert got == pytest.approx(want, rel=1e-9)
        assert int(re.search(r"launches: (\d+)\nfallbacks: 0\n", log)[1]) >= 4 * 20 * 2
    got, log = energies("fused_forces", JITFUSE_DUMP="nonsense")
    assert got == want
    assert 'not enabled\nJITFUSE_DUMP has the unknown name "nonsense"' in log
    needed = run("ldd", library, Path(library).with_name("libjitfuse_core.so")).stdout
    assert not re.search(r"lib(torch_)?python", needed)


def test_loading_it_turns_the_fuser_on_and_importing_does_not(tmp_path):
    source = f"""
    import ctypes
    assert not jitfuse.is_enabled()
    torch.ops.load_library({library_path()!r})
    assert jitfuse.is_enabled()
    torch.jit.CompilationUnit("def f(x): return x.sin() * 2\\n").f(torch.ones(3, device=device))
    library = ctypes.CDLL({library_path()!r})
    library.jitfuse_counter.restype = ctypes.c_int64
    library.jitfuse_disable()
    print(library.jitfuse_counter(b"launches"), library.jitfuse_counter(b"lunches"))
    print( jitfuse.is_enabled(), library.jitfuse_enable())
    """
    assert run_python(tmp_path, source).stdout.split() == ["1", "-1", "False", "1"]


def test_another_torch_gets_advice(tmp_path):
    source = (
        "import torch; torch.__version__ = '2.4.1+cpu'\ntry: import jitfuse\nexcept ImportError as error: print(error)"
    )
    assert re.search(
        r"built for torch \S+, but this is torch 2.4.1\+cpu.*pip install", run(sys.executable, "-c", source).stdout
    )

    source = 'extern "C" long aoti_torch_abi_version() { return 0x0209010000000000; }'
    old = shared_library(tmp_path, source, "-Wl,-soname,libtorch_cpu.so")
    log = run("true", LD_PRELOAD=f"{old}:{library_path()}").stderr
    assert re.fullmatch(
        r"jitfuse stays off: it was built for torch \S+, and this program has 2.9.1. .*pip install.*\n", log
    )


@pytest.mark.gpu
def test_a_host_captures_library_steps_only_if_it_says_so():
    source = f"""if True:
    import ctypes, torch
    library = ctypes.CDLL({library_path()!r})
    library.jitfuse_counter.restype = ctypes.c_int64
    x, w = torch.randn(1, 8, 20, device="cuda").double(), torch.randn(8, 8, 3, device="cuda").double()
    for text in ("torch.conv_transpose1d(x.sin(), w).tanh()", "x.softmax(1).softmax(2).softmax(1)"):
        f = torch.jit.CompilationUnit(f"def f(x, w): return {{text}}\\n").f
        before = library.jitfuse_counter(b"replays")
        for _ in range(5):
            torch.testing.assert_close(f(x, w), eval(text))
        print(library.jitfuse_counter(b"replays") > before, library.jitfuse_counter(b"fallbacks"))
    """
    assert run(sys.executable, "-c", source).stdout.splitlines() == ["False 0", "True 0"]
    assert run(sys.executable, "-c", source, JITFUSE_CAPTURE="1").stdout.splitlines() == ["True 0", "True 0"]
