"""Seeded random programs with views, writes and mixed dtypes, each called with changing shapes and strides.

`--programs N` tries more of them, and `--first-seed N` others.
"""

import itertools

import pytest
import torch

import jitfuse
from programs.checking import difference, script, shrink
from programs.derivatives import differentiable_sketch, gradient_difference, inner_difference
from programs.generator import Sketch, contracting_sketch, random_sketch, with_work

# ATen deprecates some of the arguments that chance gives it.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_random_program(seed):
    sketch = random_sketch(seed)
    if difference(sketch):
        smallest = shrink(sketch, difference)
        pytest.fail(f"{smallest}{difference(smallest)}", pytrace=False)
    assert jitfuse.counters()["plans"] > 0


@pytest.mark.cuts  # ATen writes to the views through which gradients flow
def test_gradients_of_a_random_program(seed):
    sketch = differentiable_sketch(seed)
    if gradient_difference(sketch):
        smallest = shrink(sketch, gradient_difference)
        pytest.fail(f"{smallest}{gradient_difference(smallest)}", pytrace=False)
    assert jitfuse.counters()["plans"] > 0


@pytest.mark.cuts
def test_a_random_program_differentiates_itself(seed):
    sketch = differentiable_sketch(seed)
    if inner_difference(sketch):
        smallest = shrink(sketch, inner_difference)
        pytest.fail(f"{smallest}{inner_difference(smallest)}", pytrace=False)


@pytest.mark.cuts
def test_a_random_program_with_matmuls(seed):
    sketch, compare = contracting_sketch(seed), difference
    if seed % 2 == 1:
        sketch, compare = differentiable_sketch(seed, contracting_sketch), gradient_difference
    if compare(sketch):
        smallest = shrink(sketch, compare)
        pytest.fail(f"{smallest}{compare(smallest)}", pytrace=False)
    assert jitfuse.counters()["plans"] > 0


@pytest.mark.cuts
@pytest.mark.parametrize("known", [5452, 52283, 70086])
def test_programs_with_nan_or_with_views_alone(known):
    test_random_program(known)
    test_gradients_of_a_random_program(known)


def test_a_program_of_views_alone_is_given_work():
    call = (torch.ones(2, 3), torch.ones(3), torch.ones(2, 3), 1)
    assert difference(with_work(Sketch((("v3", "v0[1:]"),), ("v3",), (call,)))) is None
    assert jitfuse.counters()["launches"] == 1


def test_a_failure_shrinks_to_a_few_lines():
    def fails(sketch):
        return difference(sketch, subject_of=lambda source: script(source.replace(".neg_()", ".abs_()")))

    sketches = (random_sketch(seed) for seed in itertools.count())
    sketch = next(each for each in sketches if 10 <= len(each.steps) <= 15 and "neg_" in each.source() and fails(each))
    smallest = shrink(sketch, fails)
    assert len(smallest.steps) <= 3
    assert "neg_" in smallest.source()
    assert fails(smallest)
