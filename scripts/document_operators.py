"""Rewrites the generated parts of docs/operators.md, from the table of lowerings and the tables of the OpInfo tests.

PYTHONPATH=python:tests python scripts/document_operators.py
"""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from generated_docs import table, with_parts
from jitfuse import _C
from opinfo.catalog import FAMILIES, OPERATORS, THINNED
from opinfo.skips import GRADIENT_SKIPS, SKIPS, Kind

PAGE = Path(__file__).resolve().parent.parent / "docs" / "operators.md"
MOST_VIEWS = 30


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def uncounted() -> set[str]:
    cut = {name for skip in SKIPS if skip.kind is Kind.CUT for name in skip.names.split()} | set(THINNED)
    return {operator for operator, names in OPERATORS.items() if cut.intersection(names)}


def fully_fused() -> dict[str, list[str]]:
    firsts = {family: [word.split("=")[0] for word in text.split()] for family, text in FAMILIES.items()}
    fused = {family: [name for name in names if name not in uncounted()] for family, names in firsts.items()}
    return {family: names for family, names in fused.items() if names}


def counted() -> int:
    """Views need no kernel of their own, so only some of them count."""
    return sum(
        min(len(names), MOST_VIEWS) if family == "views" else len(names) for family, names in fully_fused().items()
    )


def with_aliases(operator: str) -> str:
    aliases = OPERATORS[operator][1:]
    return f"`{operator}` ({listed(aliases)})" if aliases else f"`{operator}`"


def skipped(kind: Kind, head: str) -> str:
    return table(
        ("operators", head), ((listed(skip.names.split()), skip.reason) for skip in SKIPS if skip.kind is kind)
    )


def parts() -> dict[str, str]:
    families = fully_fused()
    views = len(families["views"])
    total = sum(map(len, families.values()))
    lowered = sorted({name.removeprefix("aten::").split(".")[0] for name in _C.lowered_operators()})
    return {
        "count": f"**{counted()} operators** run all their samples fused: {total - views} that compute, and "
        f"{min(views, MOST_VIEWS)} that are counted of {views} views.\n"
        f"Another {len(uncounted())} fuse in part, or are tested in part.",
        "fused": table(
            ("family", "operators"),
            ((family, ", ".join(map(with_aliases, names))) for family, names in families.items()),
        ),
        "cut": skipped(Kind.CUT, "samples that ATen runs"),
        "unscriptable": skipped(Kind.UNSCRIPTABLE, "samples that TorchScript cannot express"),
        "undefined": skipped(Kind.UNDEFINED, "samples for which eager gives no answer to compare with"),
        "foreign": skipped(Kind.FOREIGN, "samples that need `complex32`"),
        "derivatives": table(
            ("operators", "samples", "what happens"),
            ((listed(skip.names.split()), skip.reason, skip.kind.value) for skip in GRADIENT_SKIPS),
        ),
        "thinned": table(
            ("operator", "share of its calls"), ((f"`{name}`", f"1 in {n}") for name, n in THINNED.items())
        ),
        "lowered": "```\n" + textwrap.fill(" ".join(lowered), 120) + "\n```",
    }


def updated(page: str) -> str:
    return with_parts(page, **parts())


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
