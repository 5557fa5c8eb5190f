"""How device helpers get into the library, and what the package asks for."""

import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
SCRIPT = ROOT / "cmake" / "embed.cmake"
CMAKE = shutil.which("cmake") or shutil.which("cmake", path=sysconfig.get_path("scripts"))


def embed(folder, content):
    if content is not None:
        (folder / "a helper.cuh").write_bytes(content)
    command = [CMAKE, f"-DOUTPUT={folder / 'out.cpp'}", f"-DFILES={folder / 'a helper.cuh'}", "-P", SCRIPT]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_a_long_file_is_embedded_whole_in_short_pieces(tmp_path):
    text = "".join(f'asm("{i};\\n"); a[{i}] = ${{b}} @c@; // [[ )"\n' for i in range(2000))
    assert embed(tmp_path, text.encode()).returncode == 0
    pieces = re.findall(r'R"jitfuse\((.*?)\)jitfuse"', (tmp_path / "out.cpp").read_text(), re.S)
    assert "".join(pieces) == text
    assert max(map(len, pieces)) < 16000 < len(text)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "no such file"), (b"", "empty"), (b"a\0b", "ASCII"), ("µ".encode(), "ASCII"), (b')jitfuse"', "delimiter")],
)
def test_a_file_that_cannot_be_embedded_stops_the_build(tmp_path, content, cause):
    result = embed(tmp_path, content)
    assert result.returncode != 0
    assert re.search(f"Cannot embed .*a helper.cuh: .*{cause}", " ".join(result.stderr.split()))
    assert not (tmp_path / "out.cpp").exists()


def test_the_package_asks_for_the_torch_that_it_is_built_against(tmp_path):
    command = [sys.executable, "setup.py", "--quiet", "egg_info", "--egg-base", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True, capture_output=True)
    (needed,) = map(Requirement, PathDistribution(tmp_path / "jitfuse.egg-info").requires)
    major, minor, patch = re.findall(r"\d+", torch.__version__)[:3]
    assert needed.name == "torch"
    assert torch.__version__ in needed.specifier
    assert f"{major}.{minor}.{int(patch) + 1}" not in needed.specifier
