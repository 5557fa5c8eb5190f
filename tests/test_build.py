"""How device helpers get into the library, and what it needs of PyTorch's."""

import ctypes
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest
import torch

SCRIPT = Path(__file__).parents[1] / "cmake" / "embed.cmake"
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


@pytest.mark.skipif(torch.version.cuda is None, reason="this torch has no CUDA library")
def test_pytorch_has_the_cuda_symbols_that_are_looked_up():
    """The linker does not check them, and the emulator never asks for them. A look-up may have one for each release."""
    sources = "".join(path.read_text() for path in (Path(__file__).parents[1] / "csrc" / "script").glob("*.cpp"))
    lookups = [names for statement in sources.split(";") if (names := re.findall(r'"(_Z\w+)"', statement))]
    library = ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / "libtorch_cuda.so"))
    assert lookups
    assert [names for names in lookups if not any(hasattr(library, name) for name in names)] == []
