"""The options and the summary. Pytest sees them when this folder is named on its command line."""

from collections import Counter


def pytest_addoption(parser):
    parser.addoption("--opinfo", default="1", help='how many calls to draw for each entry of the database, or "all"')
    parser.addoption("--opinfo-seed", type=int, default=0, help="the seed of that draw")
    parser.addoption("--opinfo-failures", help="a file to which each failing call is appended, as one line")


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
