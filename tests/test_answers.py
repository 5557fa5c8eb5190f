"""The programs of faults/, each in a process of its own and under default settings."""

import os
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


@pytest.mark.gpu
def test_graphs_with_library_steps_survive_what_hosts_do():
    """From sm_80 on, the convolutions of these programs are small enough for kernels of ours."""
    only = "dropping_a_model_while_its_graph_is_queued,cudnn_benchmark_with_an_input_aligned_to_16_bytes_only"
    command = [sys.executable, FAULTS / "run.py", FAULTS / "answers.py", "--only", only]
    done = subprocess.run(
        command, env=os.environ | {"JITFUSE_MAX_ARCH": "75"}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0 and "2 passed" in done.stdout, done.stdout + done.stderr


def test_what_other_peoples_models_do_stays_in_one_plan_and_replays():
    command = [sys.executable, FAULTS / "run.py", FAULTS / "reach.py", "--jobs", "4"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "12 passed" in done.stdout, done.stdout + done.stderr
