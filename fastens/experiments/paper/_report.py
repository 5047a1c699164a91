"""Findings as a Markdown table and as figures."""

from collections.abc import Sequence
from pathlib import Path

from fastens._runtime import require_extra, write_atomically
from fastens.experiments.paper._lab import DIM, Finding, Lab, Line


def markdown(lab: Lab, lines: Sequence[Line]) -> str:
    rows = [("Claim", "Prediction", "Measurement", "Verdict"), ("---",) * 4]
    rows += [(*line[:3], "holds" if line.holds else "**FAILS**") for line in lines]
    table = "".join(f"| {' | '.join(row)} |\n".replace("θ*", r"θ\*") for row in rows)
    held = sum(bool(line.holds) for line in lines)
    return (
        f"{table}\n{held} of {len(lines)} lines hold. Seed {lab.seed}, up to {lab.runs} runs, and d = {DIM}, "
        f"T = {lab.horizon:,} unless stated; ± is one standard error.\n"
    )


def save_figure(finding: Finding, path: Path) -> None:
    columns = min(finding.panels, 2)
    rows = finding.panels // columns
    figure = require_extra("matplotlib.figure", "plot").Figure(
        figsize=(4.6 * columns, 3.3 * rows), layout="constrained"
    )
    finding.draw(*figure.subplots(rows, columns, squeeze=False).flat)
    for ax in figure.axes:
        ax.legend(fontsize="small")
    with write_atomically(path) as file:
        figure.savefig(file, format="png", dpi=90, metadata={"Software": None})
