"""docs/operators.md says what the tables say."""

import runpy
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "document_operators.py"


def test_the_page_is_current():
    script = runpy.run_path(str(SCRIPT))
    page = script["PAGE"].read_text()
    assert page == script["updated"](page), f"run {SCRIPT}"


def test_at_least_250_operators_count():
    assert runpy.run_path(str(SCRIPT))["counted"]() >= 250
