"""The folders of csrc are the layers that the architecture page lists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CSRC = ROOT / "csrc"
(TABLE,) = re.findall(r"^\| folder of `csrc` \|.*\n((?:\|.*\n)+)", (ROOT / "docs/architecture.md").read_text(), re.M)
FOLDERS = re.findall(r"^\| `(\w+)` \|", TABLE, re.M)
MOST_LINES = 5000


def files_of(folder):
    return [path for path in (CSRC / folder).rglob("*") if path.is_file()]


def includes(path):
    return re.findall(r'^#include [<"](.*)[>"]', path.read_text(), re.M)


def test_the_table_has_every_folder():
    assert sorted(FOLDERS) == sorted(path.name for path in CSRC.iterdir())


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_includes_only_those_above_it(folder):
    below = FOLDERS[FOLDERS.index(folder) + 1 :]
    found = [(path.name, name) for path in files_of(folder) for name in includes(path)]
    assert [(file, name) for file, name in found if name.split("/")[0] in [*below, ".."]] == []


def test_only_the_front_end_knows_torchscript():
    others = [path for folder in FOLDERS if folder != "torchscript" for path in files_of(folder)]
    found = [
        (path.name, name) for path in others for name in includes(path) if re.match(r"torch/(csrc/jit|\w+\.h)", name)
    ]
    assert found == [("cuda_codegen.cpp", "torch/csrc/jit/jit_log.h")]


@pytest.mark.parametrize("folder", [folder for folder in FOLDERS if folder != "aten"])
def test_a_folder_has_one_job(folder):
    assert sum(len(path.read_text().splitlines()) for path in files_of(folder)) <= MOST_LINES
