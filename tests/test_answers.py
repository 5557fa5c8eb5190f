"""The programs of faults/, each in a process of its own and under default settings."""

import subprocess
import sys
from pathlib import Path

FAULTS = Path(__file__).with_name("faults")


def test_ordinary_programs_do_what_they_do_in_eager():
    command = [sys.executable, FAULTS / "run.py", FAULTS / "answers.py", "--jobs", "2"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
