"""The options, the runner and the summary. Pytest sees the options when this folder is named on its command line."""

from collections import Counter

import pytest
import torch

import jitfuse
from opinfo.scripting import Unscriptable


def pytest_addoption(parser):
    parser.addoption("--opinfo", default="1", help='how many calls to draw for each entry of the database, or "all"')
    parser.addoption("--opinfo-seed", type=int, default=0, help="the seed of that draw")
    parser.addoption("--opinfo-failures", help="a file to which each failing call is appended, as one line")


@pytest.fixture
def run(request, name):
    """Checks every trial, also after one has failed, and reports them together."""

    def run(trials, check):
        outcomes, failures = Counter(), []
        for trial in trials:
            try:
                outcomes[check(trial)] += 1
            except (AssertionError, RuntimeError, torch.jit.Error, Unscriptable) as error:
                outcomes["failed"] += 1
                failures.append(f"{trial}: {type(error).__name__}: {' '.join(str(error).split())[-400:]}")
        kernels = jitfuse.counters()["kernels_compiled"]
        request.node.user_properties.append(("opinfo", {"entry": name, "outcomes": dict(outcomes), "kernels": kernels}))
        if failures and (path := request.config.getoption("--opinfo-failures", None)):
            with open(path, "a") as file:
                file.write("".join(f"{failure}\n" for failure in failures))
        if failures:
            pytest.fail("\n".join([f"{len(failures)} of {outcomes.total()} calls fail", *failures[:10]]), pytrace=False)
        if not outcomes:
            pytest.skip("the database has nothing for it in this dtype on this device")

    return run


def pytest_terminal_summary(terminalreporter):
    reports = [report for outcome in ("passed", "failed") for report in terminalreporter.getreports(outcome)]
    records = [value for report in reports for key, value in report.user_properties if key == "opinfo"]
    if records:
        outcomes = sum((Counter(record["outcomes"]) for record in records), Counter())
        entries = len({record["entry"] for record in records})
        kernels = sum(record["kernels"] for record in records)
        terminalreporter.write_sep("-", f"OpInfo: {entries} entries, {outcomes.total()} calls, {kernels} kernels")
        for outcome, count in outcomes.most_common():
            terminalreporter.write_line(f"{count:8} {outcome}")
