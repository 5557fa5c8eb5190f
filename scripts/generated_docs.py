"""What the scripts that write parts of the manual share."""

from collections.abc import Iterable


def table(heads: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    head, *lines = (f"| {' | '.join(cells)} |" for cells in (heads, *rows))
    return "\n".join([head, "|---" * len(heads) + "|", *lines])


def with_parts(page: str, **parts: str) -> str:
    """Puts each text between `<!-- generated: name -->` and the next `<!-- end -->`."""
    for name, text in parts.items():
        start = page.index(marker := f"<!-- generated: {name} -->\n") + len(marker)
        page = f"{page[:start]}{text}\n{page[page.index('<!-- end -->', start) :]}"
    return page
