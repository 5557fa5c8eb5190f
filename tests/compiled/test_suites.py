"""The suites of the scripted front end, through torch.compile."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import cases  # noqa: F401  (it fills CASES)
import jitfuse
import more_cases  # noqa: F401
from case import CASES
from check import check
from harness import DEVICE, Program
from programs.checking import difference
from programs.derivatives import differentiable_sketch, gradient_difference
from programs.generator import random_sketch
from test_cases import NAMES

FAULTS = Path(__file__).parents[1] / "faults"


@pytest.mark.parametrize("name", NAMES)
@torch._dynamo.config.patch(trace_autograd_ops=True)
def test_a_case(name):
    check(CASES[name], "jitfuse-compile", DEVICE)


def test_the_programs_for_this_front_end():
    done = subprocess.run(
        [sys.executable, FAULTS / "run.py", FAULTS / "compiled.py"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout + done.stderr


#: They use TorchScript's own interface, or draw while Dynamo compiles, which sets the generator back by itself.
FOR_SCRIPTS = {
    "a_child_forked_during_a_first_call_can_call_the_script",
    "another_thread_never_draws_a_number_twice",
    "explain_does_not_join_the_digits_of_a_shape",
    "explain_takes_an_option_before_the_shapes",
    "forward_over_reverse_passes_through_a_region",
    "strict_fusion_accepts_a_region",
}


def test_ordinary_programs_do_what_they_do_in_eager():
    bodies = re.split(r"^def (?=[a-z]\w+\(device)", (FAULTS / "answers.py").read_text(), flags=re.MULTILINE)[1:]
    names = {body.partition("(")[0] for body in bodies if re.search(r"script\(|matches_eager\(", body)} - FOR_SCRIPTS
    command = [sys.executable, FAULTS / "run.py", FAULTS / "answers.py", "--compiled", "--jobs", "4"]
    done = subprocess.run([*command, "--only", ",".join(names)], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and len(names) > 20, done.stdout + done.stderr


def problem_with(backend, sketch, compare):
    def subject_of(source):
        torch._dynamo.reset()
        return torch.compile(Program(source).eager, backend=backend)

    try:
        return compare(sketch, subject_of)
    except RuntimeError as error:
        return str(error)


@pytest.mark.cuts
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("draw", "compare"), [(random_sketch, difference), (differentiable_sketch, gradient_difference)]
)
def test_a_random_program(seed, draw, compare):
    sketch = draw(seed)
    if problem_with("eager", sketch, compare):
        pytest.skip("Dynamo's own backend differs from eager")
    problem = problem_with("jitfuse", sketch, compare)
    assert problem is None, f"{sketch}{problem}"
    assert jitfuse.counters()["plans"] > 0
