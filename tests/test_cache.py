"""The disk cache, and compiling in the background."""

import concurrent.futures
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import jitfuse
from harness import assert_same, counting, expression, make, run_python, shared_library

CALLS = """
jitfuse.enable()
x = torch.randn(8, 50, device=device)
for number in range({count}):
    f = torch.jit.CompilationUnit(f"def f(x): return (x * {{number}}.5).softmax(1)\\n").f
    torch.testing.assert_close(f(x), (x * (number + 0.5)).softmax(1))
counted = jitfuse.counters()
assert (counted["launches"], counted["fallbacks"]) == ({count}, 0)
print(counted["kernels_compiled"])
"""
NUMBERS = itertools.count(1000)


def compiled(folder, cache, count=2, **settings):
    """How many kernels a new process has to compile."""
    settings = {"JITFUSE_NO_CACHE": "0", "JITFUSE_CACHE_DIR": str(cache), **settings}
    return int(run_python(folder, CALLS.format(count=count), **settings).stdout)


def new_program():
    return expression(f"x.sin() * {next(NUMBERS)}.125")


def test_a_filled_cache_serves_elsewhere_and_damage_costs_only_time(tmp_path):
    assert compiled(tmp_path, " ~/a cache ", count=5, HOME=str(tmp_path)) == 5
    cache = shutil.move(tmp_path / "a cache", tmp_path / "moved")
    assert compiled(tmp_path, cache, count=5) == 0
    files = sorted(cache.iterdir())
    whole = files[0].read_bytes()
    files[0].write_bytes(whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:])
    files[1].write_bytes(files[1].read_bytes()[:-100])
    files[2].write_bytes(b"")
    files[3].write_bytes(files[4].read_bytes())
    assert compiled(tmp_path, cache, count=5) == 4
    assert compiled(tmp_path, cache, count=5) == 0


def test_a_folder_that_others_can_write_to_is_refused_with_one_warning(tmp_path):
    cache = tmp_path / "cache"
    assert compiled(tmp_path, cache) == 2
    cache.chmod(0o777)
    result = run_python(tmp_path, CALLS.format(count=3), JITFUSE_NO_CACHE="0", JITFUSE_CACHE_DIR=str(cache))
    assert (int(result.stdout), len(list(cache.iterdir()))) == (3, 2)
    assert result.stderr.count("other users can write to") == 1
    cache.chmod(0o700)
    next(cache.iterdir()).chmod(0o666)
    assert compiled(tmp_path, cache) == 1


@pytest.mark.parametrize("folder", ["/proc/no such folder", "/proc/sys", "/dev/null"])
def test_a_folder_that_takes_nothing_costs_only_time(monkeypatch, folder):
    monkeypatch.setenv("JITFUSE_NO_CACHE", "0")
    program = new_program()
    with jitfuse.configured(cache_dir=folder):
        assert_same(program.scripted, program.eager, make(9), launches=1)


@pytest.mark.gpu
def test_a_full_disk_leaves_no_part_of_a_file(tmp_path):
    limit = "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN)\n"
    limit += "resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))\n"
    run_python(tmp_path, limit + CALLS.format(count=2), JITFUSE_NO_CACHE="0", JITFUSE_CACHE_DIR=str(tmp_path / "cache"))
    assert list((tmp_path / "cache").iterdir()) == []


@pytest.mark.gpu
def test_ptx_runs_and_has_entries_of_its_own(tmp_path):
    assert compiled(tmp_path, tmp_path / "cache") == 2
    assert compiled(tmp_path, tmp_path / "cache", JITFUSE_FORCE_PTX="on") == 2
    assert sum(b".entry fused_" in path.read_bytes() for path in (tmp_path / "cache").iterdir()) == 2


def test_the_oldest_files_go_and_no_others(tmp_path):
    cache = tmp_path / "cache"
    cache.mkdir()
    (cache / "notes.kernel").write_text("the user's")
    for number in range(6):
        (old := cache / f"{number:016x}.kernel").write_bytes(bytes(300_000))
        os.utime(old, (number, number))
    compiled(tmp_path, cache, JITFUSE_CACHE_MB="1")
    assert sum(path.stat().st_size for path in cache.iterdir()) <= 1 << 20
    assert [(cache / f"{number:016x}.kernel").exists() for number in (0, 5)] == [False, True]

    def command(*options):
        variables = {**os.environ, "JITFUSE_NO_CACHE": "0", "JITFUSE_CACHE_DIR": str(cache)}
        return subprocess.check_output([sys.executable, "-m", "jitfuse", "cache", *options], env=variables, text=True)

    assert command().startswith(f"{cache}: {len(list(cache.iterdir())) - 1} kernels, 0.")
    assert command("--clear").startswith(f"{cache}: 0 kernels")
    assert [path.name for path in cache.iterdir()] == ["notes.kernel"]


def test_processes_share_a_cache(tmp_path):
    def one(number):
        (tmp_path / str(number)).mkdir()
        return compiled(tmp_path / str(number), tmp_path / "cache", count=4)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(one, range(3))) >= 4
    assert len(list((tmp_path / "cache").iterdir())) == 4
    assert one(3) == 0


KILLER = """
#include <signal.h>
#include <string.h>
#include <unistd.h>
extern "C" int renameat(int, const char*, int, const char*);
extern "C" int rename(const char* from, const char* to) {
  if (strstr(to, ".kernel") && truncate(from, 500) == 0) raise(SIGKILL);
  return renameat(-100, from, -100, to);
}
"""


def test_a_process_that_is_killed_while_it_writes_harms_no_other(tmp_path):
    settings = {"JITFUSE_NO_CACHE": "0", "JITFUSE_CACHE_DIR": str(tmp_path / "cache")}
    run_python(
        tmp_path, CALLS.format(count=1), -signal.SIGKILL, LD_PRELOAD=shared_library(tmp_path, KILLER), **settings
    )
    assert [path.suffix for path in (tmp_path / "cache").iterdir()] == [".partial"]
    assert compiled(tmp_path, tmp_path / "cache") == 2


def until_fused(call):
    """The counters of each call, up to the first that does not fall back."""
    calls = []
    while not calls or calls[-1]["fallbacks"]:
        assert len(calls) < 6000
        with counting() as counted:
            call()
        calls.append(counted)
        time.sleep(0.01)
    return calls


@pytest.mark.falls_back
def test_the_interpreter_serves_until_the_kernels_are_ready():
    program, x = new_program(), make(9).requires_grad_()

    def step():
        got, want = program.scripted(x), program.eager(x)
        torch.testing.assert_close([got, torch.autograd.grad(got.sum(), x)], [want, torch.autograd.grad(want.sum(), x)])

    with jitfuse.configured(compile=" Background "):
        first, *_, last = until_fused(step)
    assert (first["launches"], first["fallbacks"], last["launches"]) == (0, 1, 2)


def test_with_a_warm_cache_nothing_is_left_to_the_background(tmp_path):
    assert compiled(tmp_path, tmp_path / "cache") == 2
    assert compiled(tmp_path, tmp_path / "cache", JITFUSE_COMPILE="background") == 0


@pytest.mark.falls_back
def test_a_write_happens_once_meanwhile():
    program, x = expression(f"x.add_({next(NUMBERS)}.5)"), torch.zeros_like(make(9))
    with jitfuse.configured(compile="background"):
        calls = until_fused(lambda: program.scripted(x))
    assert x.tolist() == [len(calls) * program.eager(torch.zeros(())).item()] * 9


def test_a_checkpointed_call_waits():
    program, x = new_program(), make(9).requires_grad_()
    with jitfuse.configured(compile="background"), counting() as counted:
        checkpoint(program.scripted, x, use_reentrant=False)
    assert (counted["launches"], counted["fallbacks"]) == (1, 0)
