"""The emulator's own machinery."""

import subprocess

import pytest

from harness import DEVICE, run_python

FIRST_FREE_NAME = """
#include <string.h>
#include <sys/stat.h>
extern "C" char* mkdtemp(char* name) {
  for (char letter = 'a'; letter <= 'z'; ++letter) {
    memset(name + strlen(name) - 6, letter, 6);
    if (mkdir(name, 0700) == 0) return name;
  }
  return nullptr;
}
"""


@pytest.mark.skipif(DEVICE == "cuda", reason="only the emulator loads kernels from files")
def test_each_kernel_is_its_own_although_scratch_folders_repeat_a_name(tmp_path):
    (tmp_path / "name.cpp").write_text(FIRST_FREE_NAME)
    subprocess.run(["c++", "-shared", "-fPIC", "name.cpp", "-o", "name.so"], cwd=tmp_path, check=True)
    source = """
    jitfuse.enable()
    for factor in (2, 3):
        f = torch.jit.CompilationUnit(f"def f(x): return x * {factor}\\n").f
        print(f(torch.ones(4)).sum().item())
    print(jitfuse.counters()["launches"])
    """
    result = run_python(tmp_path, source, LD_PRELOAD=str(tmp_path / "name.so"), TMPDIR=str(tmp_path))
    assert result.stdout.split() == ["8.0", "12.0", "2"]
