"""The yardstick's figures as the tables and the chart of docs/performance.md.

python benchmarks/report.py benchmarks/results/yardstick-h100.json docs/yardstick.png    # needs matplotlib
"""

import argparse
import json
import statistics
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt

Row = dict[str, Any]
PEERS = {"eager": "eager", "nnc": "NNC", "inductor": "Inductor", "inductor-graphs": "with CUDA graphs"}
REGIMES = {"bandwidth": "tab:blue", "latency": "tab:orange", "model": "tab:green"}


def is_right(row: Row, backend: str) -> bool:
    return "us" in row.get(backend, {}) and row[backend].get("error", 0) <= row.get("allowed_error", float("inf"))


def speed_up(row: Row) -> float:
    return float(min(row[peer]["us"] for peer in PEERS if is_right(row, peer)) / row["jitfuse"]["us"])


def warm_up_ratio(row: Row) -> float:
    return float(row["inductor"]["warm_up_s"] / row["jitfuse"]["warm_up_s"])


def table(rows: dict[str, Row], regime: str) -> str:
    peers = [peer for peer in PEERS if any(peer in row for row in rows.values())]
    floored, yardstick = regime == "bandwidth", "inductor" if regime == "bandwidth" else "eager"

    def time(row: Row, backend: str) -> str:
        cell = row[backend]
        return f"{cell['us']:.{int(cell['us'] < 100)}f} ({cell['launches']:.0f})" if is_right(row, backend) else "fails"

    def cells(name: str, row: Row) -> list[str]:
        floor = [f"{row['jitfuse']['us'] / row['floor_us']:.2f}×"] if floored else []
        memory = [f"{row[each]['peak_mb'] + row[each]['kept_mb']:.1f}" for each in (yardstick, "jitfuse")]
        warm = [f"{row[each]['warm_up_s']:.2f}" if is_right(row, each) else "" for each in ("inductor", "jitfuse")]
        times = [time(row, each) for each in (*peers, "jitfuse")]
        return [f"`{name}`", *times, f"{speed_up(row):.2f}×", *floor, " / ".join(memory), " / ".join(warm)]

    head = ["workload", *(PEERS[peer] for peer in peers), "jitfuse", "against best peer"]
    head += ["over floor"] * floored + [f"MB, {PEERS[yardstick]} / jitfuse", "warm-up, Inductor / jitfuse"]
    means = [[speed_up(row) for row in rows.values()]]
    means += [[row["jitfuse"]["us"] / row["floor_us"] for row in rows.values()]] if floored else []
    last = [
        "geometric mean",
        *[""] * (len(peers) + 1),
        *(f"{statistics.geometric_mean(m):.2f}×" for m in means),
        "",
        "",
    ]
    first, *lines = (f"| {' | '.join(line)} |" for line in (head, *(cells(*each) for each in rows.items()), last))
    return "\n".join([first, "|---" + "|--:" * (len(head) - 1) + "|", *lines])


def draw(rows: dict[str, Row], path: Path) -> None:
    figure, axes = plt.subplots(figsize=(8, 8), layout="constrained")
    for regime, colour in REGIMES.items():
        ratios = {name: speed_up(row) for name, row in rows.items() if row["regime"] == regime}
        bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1, color=colour, label=regime)
        axes.bar_label(bars, [f"{ratio:.2f}×" for ratio in ratios.values()], padding=3, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.7, 28), ylim=(len(rows), -1), xlabel="speed of jitfuse over that of the best peer")
    axes.set_xticks([1, 2, 4, 8, 16], ["1×", "2×", "4×", "8×", "16×"])
    axes.minorticks_off()
    axes.legend()
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("figures", type=Path, help="from the yardstick's --json")
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    rows: dict[str, Row] = json.loads(options.figures.read_text())
    for regime in REGIMES:
        print(table({name: row for name, row in rows.items() if row["regime"] == regime}, regime), end="\n\n")
    ratios = [warm_up_ratio(row) for row in rows.values() if is_right(row, "inductor")]
    print(f"warm-up: {statistics.median(ratios):.1f}× shorter in the median, and {min(ratios):.1f}× at the least")
    draw(rows, options.chart)


if __name__ == "__main__":
    main()
