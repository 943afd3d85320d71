"""Figures of curves: one task's, and the grid of all.

A figure is laid out by hand, since matplotlib's layout would take most of a report's time. It holds the plain and the
smoothed curves, and the page and the PDF each hide some by their `gid`.
"""

from math import ceil, sqrt
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from tanken.reports.curves import Curves, over_seeds
from tanken.reports.published import MARKERS, SCORES
from tanken.reports.style import WIDTH, Styles, add_legend, wrapped

FEW_POINTS = 12  # a curve of fewer shows them
GRID_COLUMNS = 6
LAST_STRETCH = 0.95  # of a curve: seeds' last episodes never end at quite the same frame
DROPPED = "a seed ends; the rest are dotted"


def curves_figure(curves: Curves, styles: Styles) -> Figure:
    figure = Figure(figsize=(WIDTH, 2.9))
    axes = figure.subplots()
    notes = _draw(axes, curves, styles)
    axes.set(xlabel=_axis_name(curves), ylabel=wrapped(curves.quantity, 32))
    methods = {f"{name} ({len(own.seeds)})": Line2D([], [], **styles[name]) for name, own in curves.methods.items()}
    _lay_out(figure, methods | notes, left=0.85, top=0.2, bottom=0.5)
    return figure


def grid_figure(tasks: list[Curves], styles: Styles) -> Figure:
    """One quantity on every task, with one legend."""
    columns = len(tasks) if len(tasks) <= 3 else min(GRID_COLUMNS, ceil(sqrt(len(tasks))))
    rows, width = ceil(len(tasks) / columns), max(WIDTH, 2.1 * columns)
    titles = [wrapped(curves.task, int(10 * width / columns)) for curves in tasks]
    title_height = 0.12 + 0.15 * max(title.count("\n") + 1 for title in titles)
    figure = Figure(figsize=(width, 0.25 + rows * (1.45 + title_height)))
    notes: dict[str, Artist] = {}
    grid = figure.add_gridspec(rows, columns)
    for place, (curves, title) in enumerate(zip(tasks, titles, strict=True)):
        axes = figure.add_subplot(grid[place])
        notes |= _draw(axes, curves, styles)
        axes.set_title(title, y=1)  # a given place spares the search for one
        axes.set_xlabel(_axis_name(curves) if place >= len(tasks) - columns else "", fontsize=8, labelpad=2)
        axes.set_ylabel(wrapped(curves.quantity, 20) if place % columns == 0 else "", fontsize=8, labelpad=2)
        axes.tick_params(labelsize=7, pad=2)
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    drawn = {method for curves in tasks for method in curves.methods}
    methods = {method: Line2D([], [], **style) for method, style in styles.items() if method in drawn}
    _lay_out(figure, methods | notes, left=0.85, top=title_height, bottom=0.45)
    figure.subplots_adjust(wspace=0.7 / (width / columns - 0.6), hspace=(0.3 + title_height) / 1.15)
    return figure


def _lay_out(figure: Figure, legend: dict[str, Any], left: float, top: float, bottom: float) -> None:
    """The margins are in inches."""
    bottom += add_legend(figure, legend)
    width, height = figure.get_size_inches()
    figure.subplots_adjust(left / width, bottom / height, 1 - 0.25 / width, 1 - top / height)


def _axis_name(curves: Curves) -> str:
    return "seconds" if curves.axis == "seconds" else curves.runs[0].unit


def _draw(axes: Axes, curves: Curves, styles: Styles) -> dict[str, Artist]:
    """Returns the legend's entries for all but the methods."""
    notes: dict[str, Artist] = {}
    for version, shown in {"plain": curves, "smoothed": curves.smoothed()}.items():
        for method, (x, seeds) in shown.methods.items():
            if _draw_mean(axes, x, seeds, styles[method], version):
                notes[DROPPED] = Line2D([], [], color="grey", ls=":", marker="x", ms=5)
            lines, colour = [np.column_stack([x, seed]) for seed in seeds], styles[method]["color"]
            axes.add_collection(LineCollection(lines, color=colour, lw=0.6, alpha=0.7, gid=f"{version}-seeds"))
    if curves.quantity == "noisy share":
        for chance in sorted({run.series["chance"].values[0] for run in curves.runs if "chance" in run.series}):
            notes[f"chance, {chance:.1%}"] = axes.axhline(chance, color="grey", ls="--", lw=1)
    end = 1.02 * (max(curve.x[-1] for curve in curves.methods.values()) or 1)
    if (curves.quantity, curves.axis) == ("task score", "frames"):
        for agent, points in SCORES.get(curves.task, {}).items():
            if reached := [(frames, score) for frames, score in points.items() if frames <= end]:
                (marks,) = axes.plot(*np.array(reached).T, MARKERS[agent], color="k", mfc="none", ms=5)
                notes[f"{agent}, published"] = marks
    axes.set_xlim(0, end)
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if end > 10 else "{x:g}")
    return notes


def _draw_mean(axes: Axes, x: np.ndarray, seeds: np.ndarray, style: dict[str, Any], gid: str) -> bool:
    """The line breaks wherever the number of seeds changes, so that no jump is drawn. Returns whether one ended."""
    mean, deviation, counts = over_seeds(seeds)
    has_ended, marker = False, "o" if len(x) < FEW_POINTS else ""
    for part in np.split(np.arange(len(x)), np.flatnonzero(np.diff(counts)) + 1):
        last = part[-1]
        line = style | {"ls": ":"} if counts[last] < counts.max() else style
        axes.plot(x[part], mean[part], **line, marker=marker, ms=3, lw=1.3, gid=gid)
        if counts[last] > 1:
            low, high = (mean - deviation)[part], (mean + deviation)[part]
            axes.fill_between(x[part], low, high, color=style["color"], alpha=0.15, lw=0, gid=gid)
        if x[last] < LAST_STRETCH * x[-1] and counts[last + 1] < counts[last]:
            axes.plot(x[last], mean[last], "x", color=style["color"], ms=5, gid=gid)
            has_ended = True
    return has_ended
