"""A report as one HTML page: the script on the left, coloured by the kernels on the right."""

import textwrap
from html import escape
from importlib import resources
from string import Template

from jitfuse.report import Kernel, LeftOut, Line, Report, figures, grouped, operators_by_line

Marks = dict[tuple[str, int], list[int]]  # the cards that mention each line of each file


def _colour(number: int) -> str:
    """The golden ratio keeps neighbours apart, and red is left to what is not fused."""
    return f"--hue:{35 + (175 + number * 107) % 280}"


def _mention(line: Line, text: str) -> str:
    return f"<li><code>{escape(str(line))}</code> <small>{escape(text)}</small></li>"


def _kernel_card(number: int, launches: list[Kernel]) -> str:
    first = launches[0]
    lines = "".join(_mention(line, ", ".join(names)) for line, names in operators_by_line(launches).items())
    source = f"<details><summary>CUDA source</summary><pre>{escape(first.source)}</pre></details>"
    apart = f"<p>Apart from the step before: {escape(first.apart)}</p>" if first.apart else ""
    return (
        f'<section class="card" id="card{number}" data-cards="{number}" style="{_colour(number)}">'
        f'<h3><b class="chip">{number + 1}</b> {"library: " if first.library else ""}{escape(first.label)}</h3>'
        f"<p>{escape(figures(launches))}</p><p>{escape(first.schedule)}</p>{apart}<ul>{lines}</ul>"
        f"{'' if first.library else source}</section>"
    )


def _left_out_card(number: int, each: LeftOut) -> str:
    return (
        f'<section class="card out" id="card{number}" data-cards="{number}">'
        f'<h3><b class="chip">!</b> {escape(each.name or "the region")} is left out</h3>'
        f"<p>{escape(each.reason)}</p><ul>{_mention(each.line, '')}</ul></section>"
    )


def _function(start: Line, marks: Marks, kernels: int) -> str:
    """The cards from number `kernels` on are operators that were left out."""
    most_chips, rows = 8, []
    for number, text in enumerate(textwrap.dedent(start.function).rstrip().split("\n"), start.first):
        cards = marks.get((start.file, number), [])
        chips = "".join(
            f'<b class="chip" style="{_colour(card)}">{card + 1}</b>' if card < kernels else '<b class="chip out">!</b>'
            for card in cards[:most_chips]
        )
        more = f"<small>+{len(cards) - most_chips}</small>" if len(cards) > most_chips else ""
        kind = "" if not cards else "out" if cards[-1] >= kernels else "fused"
        rows.append(
            f'<div class="line {kind}" data-cards="{" ".join(map(str, cards))}" '
            f'style="{_colour(min(cards, default=0))}">'
            f"<i>{number}</i><code>{escape(text)}</code><span>{chips}{more}</span></div>"
        )
    return f'<section class="function"><h3>{escape(start.file)}</h3>{"".join(rows)}</section>'


def page(report: Report) -> str:
    groups, left_out = grouped(report.steps), list(dict.fromkeys(report.left_out))
    mentions = [*(list(operators_by_line(group)) for group in groups), *([each.line] for each in left_out)]
    marks: Marks = {}
    functions: dict[tuple[str, int], Line] = {}
    for card, lines in enumerate(mentions):
        for line in lines:
            if line.number:
                marks.setdefault((line.file, line.number), []).append(card)
                functions.setdefault((line.file, line.first), line)
    cards = [_left_out_card(number, each) for number, each in enumerate(left_out, len(groups))]
    cards += [
        f'<section class="card"><h3>Call {plan.call + 1} needs a new {plan.kind}</h3>'
        f"<pre>{escape(plan.reason)}</pre></section>"
        for plan in report.plans
        if plan.reason
    ]
    cards += [_kernel_card(number, group) for number, group in enumerate(groups)]
    return Template(resources.files("jitfuse").joinpath("page.html").read_text(encoding="utf-8")).substitute(
        name=escape(report.name),
        summary=escape(report.summary()),
        script="".join(_function(functions[key], marks, len(groups)) for key in sorted(functions)),
        cards="".join(cards),
    )
