"""Draws the README's picture: runs of Montezuma's Revenge beside the published scores, and the map of their rooms.

python benchmarks/montezuma.py PICTURE.png RUN [RUN ...]
"""

import sys

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import EngFormatter

import tanken
from tanken.folder import RunFolder
from tanken.reports.maps import map_figure
from tanken.reports.published import MARKERS, SCORES
from tanken.reports.runs import read_run
from tanken.reports.style import styled

DPI = 130


def scores_figure(runs):
    figure = Figure(figsize=(4.4, 2.9), layout="constrained")
    axes = figure.subplots()
    for number, run in enumerate(runs):
        curve = [(row["frames"], row["value"]) for row in tanken.curves(run) if row["quantity"] == "explore score"]
        axes.plot(*np.array(curve, float).T, color="C0", lw=1.2, label=None if number else "explore-small's explorer")
    for agent, points in SCORES["MontezumaRevenge"].items():
        early = [point for point in points.items() if point[0] <= 1e7]
        axes.plot(*np.array(early).T, MARKERS[agent], color="k", mfc="none", ms=5, label=f"{agent}, published")
    axes.set(xscale="log", xlim=(1e5, 1.3e7), xlabel="frames", ylabel="score")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.legend(loc="upper left", frameon=True)
    return figure


def pixels(figure):
    figure.set_dpi(DPI)
    (canvas := FigureCanvasAgg(figure)).draw()
    return np.asarray(canvas.buffer_rgba())


def main(picture, *runs):
    with styled():
        figures = scores_figure(runs), map_figure("explore-small", [read_run(RunFolder(run)) for run in runs])
        imsave(picture, np.concatenate([pixels(figure) for figure in figures], 1))


if __name__ == "__main__":
    main(*sys.argv[1:])
