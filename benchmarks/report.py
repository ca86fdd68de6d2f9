"""A run's results as a Markdown table, as JSON and as an SVG chart."""

import os
import platform
import re
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime
from html import escape
from pathlib import Path

import orjson

from benchmarks.comparison import MEASURES, OURS, Results, ratio, values_of

BUSY = 0.9

_WIDTH, _ROW, _BARS_FROM, _BARS_WIDTH = 720, 20, 110, 520


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:.3g}"


def table(results: Results) -> str:
    rows = [["", *results, "against the better peer"], ["---", *["---:"] * (len(results) + 1)]]
    for name in _measured(results):
        values = values_of(results, name)
        cells = [number(values[system]) if system in values else "none" for system in results]
        rows.append([MEASURES[name].title, *cells, _ratio(results, name)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def warnings(results: Results) -> Iterator[str]:
    """Signs that a figure shows the rig's limit, not the system's."""
    for system, figures in results.items():
        for name, figure in figures.items():
            driver, server = (figure.details.get(f"{part}_load") for part in ("driver", "server"))
            if isinstance(driver, float) and driver > BUSY:
                yield f"{system}, {name}: the driver and the mock used {driver:.0%} of their core"
            if isinstance(server, float) and server < BUSY and "turns" in figure.details:
                yield (
                    f"{system}, {name}: the server used only {server:.0%} of its core, so it "
                    "waited for the disk, the driver or another program"
                )


def save(results: Results, folder: Path, *, quick: bool) -> None:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    document = {
        "time": datetime.now(UTC),
        "machine": {
            "cpu": cpu[1] if cpu else platform.machine(),
            "cores": os.cpu_count(),
            "python": platform.python_version(),
        },
        "quick": quick,
        "figures": {
            system: {name: asdict(figure) for name, figure in figures.items()}
            for system, figures in results.items()
        },
        "ratios": {name: ratio(results, name) for name in _measured(results)},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_bytes(orjson.dumps(document, option=orjson.OPT_INDENT_2))
    (folder / "table.md").write_text(table(results) + "\n")
    (folder / "chart.svg").write_text(chart(results))


def chart(results: Results) -> str:
    shapes, y = [], 10
    for name in _measured(results):
        measure, values = MEASURES[name], values_of(results, name)
        better = "higher" if measure.more_is_better else "lower"
        y += _ROW
        shapes.append(_label(12, y, f"{measure.title} ({better} is better)", 'font-weight="600"'))
        shapes.append(_label(_WIDTH - 12, y, _ratio(results, name), 'text-anchor="end"'))
        for system, value in values.items():
            y += _ROW
            width = max(1, _BARS_WIDTH * value / max(*values.values(), 1e-9))
            colour = "#0b7285" if system == OURS else "#adb5bd"
            shapes += [
                _label(_BARS_FROM - 8, y, system, 'text-anchor="end"'),
                f'<rect x="{_BARS_FROM}" y="{y - 12}" width="{width:.0f}" height="15" '
                f'fill="{colour}"/>',
                _label(_BARS_FROM + width + 6, y, number(value)),
            ]
        y += 14
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" '
            'font-family="sans-serif" font-size="13" fill="#212529">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _label(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(text)}</text>'


def _ratio(results: Results, measure: str) -> str:
    value = ratio(results, measure)
    return "" if value is None else f"{number(value)}x"


def _measured(results: Results) -> list[str]:
    names = sorted(MEASURES, key=lambda name: not MEASURES[name].more_is_better)
    return [name for name in names if values_of(results, name)]
