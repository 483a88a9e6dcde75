"""Measurements as a Markdown table and a bar chart."""

from html import escape
from statistics import median
from typing import Any

# A row's title, then a contender's name, then its measurement. Ours comes first.
Results = dict[str, dict[str, dict[str, Any]]]

HEADER = "| work | tool | median | range | against ours | also |\n|---|---|---|---|---|---|"


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if round(seconds, 3) >= 1 else f"{seconds * 1000:.3g} ms"


def table_rows(title: str, row: dict[str, dict[str, Any]]) -> str:
    ours, lines = median(next(iter(row.values()))["seconds"]), []
    for name, measurement in row.items():
        times = measurement["seconds"]
        also = f"peak {measurement['peak'] / 1e6:,.0f} MB" if measurement["peak"] else ""
        if "bytes" in measurement:
            also = f"{measurement['bytes']:,.0f} bytes a step"
        if "share" in measurement:
            also = f"commits take {measurement['share']:.2%}"
        spread = f"{duration(min(times))} to {duration(max(times))}"
        ratio = f"{median(times) / ours:.2f}x" if lines else ""
        lines.append(f"| {'' if lines else title} | {name} | {duration(median(times))} | {spread} | {ratio} | {also} |")
    return "\n".join(lines)


def chart(results: Results) -> str:
    """For each row, how many times as long as ours the fastest peer takes."""
    left, unit, longest, shapes = 250, 70, 5, []
    for index, (title, row) in enumerate(results.items()):
        (_, ours), *peers = ((name, median(each["seconds"])) for name, each in row.items())
        peer, best = min(peers, key=lambda pair: pair[1])
        top, width = 40 + 26 * index, min(best / ours, longest) * unit
        colour = "#2a7de1" if best >= ours else "#d9822b"
        shapes += [
            f'<text x="{left - 8}" y="{top + 13}" text-anchor="end">{escape(title)}</text>',
            f'<rect x="{left}" y="{top}" width="{width:.0f}" height="18" fill="{colour}"/>',
            f'<text x="{left + longest * unit + 8}" y="{top + 13}">{best / ours:.1f}x {escape(peer)}</text>',
        ]
    height = 50 + 26 * len(results)
    for times in range(1, longest + 1):
        x = left + times * unit
        shapes += [
            f'<path d="M{x} 34V{height - 10}" stroke="#0004" stroke-dasharray="3"/>',
            f'<text x="{x}" y="28" text-anchor="middle">{times}x{"+" * (times == longest)}</text>',
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="820" height="{height}">',
            "<style>text { font: 13px sans-serif }</style>",
            '<rect width="100%" height="100%" fill="white"/>',
            '<text x="10" y="28">Speed against the fastest peer</text>',
            *shapes,
            "</svg>\n",
        ]
    )
