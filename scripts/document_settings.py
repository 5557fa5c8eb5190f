"""Rewrites the tables of docs/settings.md, from csrc/support/settings.def and stages.def.

PYTHONPATH=python python scripts/document_settings.py
"""

from pathlib import Path

from generated_docs import table, with_parts
from jitfuse import _C

PAGE = Path(__file__).resolve().parent.parent / "docs" / "settings.md"


def updated(page: str) -> str:
    variables = (
        (f"`JITFUSE_{name.upper()}`", f"`{name}`" if configurable else "", description)
        for name, _, configurable, description in _C.settings()
    )
    stages = ((f"`{name}`", shows) for name, shows in _C.dump_stages())
    return with_parts(
        page,
        variables=table(("variable", "in `configure`", "effect"), variables),
        stages=table(("stage", "shows"), stages),
    )


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
