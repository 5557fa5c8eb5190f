"""jitfuse's pytest plugin. It is outside the package, so that it imports no PyTorch until a test asks for jitfuse."""

import contextlib
import importlib
from collections.abc import Callable, Generator, Iterator
from types import ModuleType
from typing import Any

import pytest

LastCall = list[tuple[Any, tuple[Any, ...], dict[str, Any], bool]]
LAST_CALL = pytest.StashKey[LastCall]()
LAST_KEY = pytest.StashKey[object]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--jitfuse", action="store_true", help="run every test with jitfuse on")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "jitfuse(**settings): run with jitfuse on, and with settings of jitfuse.configure"
    )


@pytest.fixture(autouse=True)
def _jitfuse_if_asked(request: pytest.FixtureRequest) -> None:
    if request.config.getoption("jitfuse") or request.node.get_closest_marker("jitfuse"):
        request.getfixturevalue("jitfuse")


def _forget_graphs(module: ModuleType | None) -> None:
    """TorchScript keeps the graph of a function's first call, whether jitfuse was on then or not."""
    import torch

    import jitfuse

    kinds = (torch.jit.ScriptFunction, torch.jit.ScriptModule)
    own = [value for value in vars(module).values() if isinstance(value, kinds)] if module else []
    unit: Any = torch.jit._state._python_cu
    for scripted in [*unit.get_functions(), *own]:
        with contextlib.suppress(RuntimeError):  # one whose compilation failed has no graph
            jitfuse.reset(scripted)


@contextlib.contextmanager
def _recording(last: LastCall) -> Iterator[None]:
    import torch

    from jitfuse._fx.program import Program

    def noting(call: Callable[..., Any]) -> Callable[..., Any]:
        def note(scripted: Any, /, *arguments: Any, **keywords: Any) -> Any:
            last[:] = [(scripted, arguments, keywords, torch.is_grad_enabled())]
            return call(scripted, *arguments, **keywords)

        return note

    with pytest.MonkeyPatch.context() as patch:
        for kind in (torch.jit.ScriptFunction, torch.ScriptMethod, Program):
            patch.setattr(kind, "__call__", noting(kind.__call__))
        yield
    last.clear()


@pytest.fixture
def jitfuse(request: pytest.FixtureRequest) -> Iterator[ModuleType]:
    """The package, turned on, strict, and with its counters at zero. Without a GPU it emulates one."""
    import torch

    package = importlib.import_module("jitfuse")
    settings: dict[str, Any] = {"strict": True}
    for marker in reversed(list(request.node.iter_markers("jitfuse"))):
        settings |= marker.kwargs
    emulate = settings.pop("emulate", not torch.cuda.is_available())
    # Under the option, tests with the same settings as the one before can keep its graphs.
    key = (request.module, settings, emulate) if request.config.getoption("jitfuse") else None
    with (
        package.configured(**settings),
        package.enabled(emulate),
        _recording(request.node.stash.setdefault(LAST_CALL, [])),
    ):
        if key is None or request.config.stash.get(LAST_KEY, None) != key:
            _forget_graphs(request.module)
        request.config.stash[LAST_KEY] = key
        package.reset_counters()
        yield package
    if key is None:
        _forget_graphs(request.module)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed and report.when == "call" and (last := item.stash.get(LAST_CALL, None)):
        report.sections.append(("jitfuse.explain of the last call", _explained(*last[0])))
    return report


def _explained(scripted: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], grad_mode: bool) -> str:
    import torch

    try:
        with torch.set_grad_enabled(grad_mode):
            return str(importlib.import_module("jitfuse").explain(scripted, *arguments, keywords=keywords))
    except Exception as error:  # the call itself may be what failed
        return f"not available: {error}"
