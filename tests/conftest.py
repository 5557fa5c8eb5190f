import os

import pytest
import torch

os.environ["JITFUSE_STRICT"] = "1"  # a silent fallback would pass every comparison
os.environ["JITFUSE_NO_CACHE"] = "1"  # what is counted must not depend on earlier runs
for variable in ("JITFUSE_DISABLE", "JITFUSE_EMULATE", "JITFUSE_MAX_ARCH"):
    os.environ.pop(variable, None)
pytest.register_assert_rewrite("harness", "gradients")

import jitfuse  # noqa: E402
from harness import DEVICE, EXCUSED  # noqa: E402
from jitfuse._torchscript import restore_names  # noqa: E402

restore_names()
pytest_plugins = ["pytester"]


def pytest_addoption(parser):
    parser.addoption("--programs", type=int, default=12, help="how many random programs to try")
    parser.addoption("--first-seed", type=int, default=0, help="the seed of the first random program")


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first = metafunc.config.getoption("--first-seed")
        metafunc.parametrize("seed", range(first, first + metafunc.config.getoption("--programs")))


def pytest_report_header():
    return f"jitfuse runs on {torch.cuda.get_device_name() if DEVICE == 'cuda' else 'the emulator'}"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and DEVICE != "cuda":
        pytest.skip("needs a GPU")


def replace_a_broken_worker():
    """After a fault on the device, every later test of this process would fail. xdist starts another."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        os._exit(1)


@pytest.fixture(autouse=True)
def fuser(request):
    """A test fails if a call falls back or a plan is cut, unless it has the mark `falls_back` or `cuts`."""
    if "PYTEST_XDIST_WORKER" in os.environ and torch.cuda.is_initialized():
        replace_a_broken_worker()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with jitfuse.enabled(emulate=DEVICE == "cpu"):
        jitfuse.reset_counters()
        EXCUSED.clear()
        yield
        counted = {
            "falls_back": jitfuse.counters()["fallbacks"] - EXCUSED["fallbacks"],
            "cuts": jitfuse.cuts() - EXCUSED["cuts"],
        }
    unmarked = {
        mark: count for mark, count in counted.items() if count > 0 and not request.node.get_closest_marker(mark)
    }
    assert not unmarked, f"the test has no mark for {unmarked}"
