"""The programs of faults/, each in a process of its own and under default settings."""

import subprocess
import sys
from pathlib import Path

import pytest

FAULTS = Path(__file__).with_name("faults")


@pytest.mark.parametrize("file", ["answers.py", "more_answers.py"])
def test_ordinary_programs_do_what_they_do_in_eager(file):
    command = [sys.executable, FAULTS / "run.py", FAULTS / file, "--jobs", "4"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
