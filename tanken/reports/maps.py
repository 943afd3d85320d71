"""The map of the positions that a method has visited in Montezuma's Revenge."""

import numpy as np
from matplotlib.figure import Figure

from tanken.reports.runs import Record
from tanken.reports.style import WIDTH, wrapped

PYRAMID = [(row, column) for row in range(4) for column in range(3 - row, 6 + row)]  # Montezuma's rooms, by number


def map_figure(method: str, records: list[Record]) -> Figure:
    """Where in Montezuma's pyramid the seeds have been, in cells of 4x4 pixels."""
    width, height = 40, 36  # of a room; the player's y rises from 112 to 255
    visits = np.zeros((4 * height, 9 * width))
    for record in records:
        for room, x, y in record.places:
            if room < len(PYRAMID):
                row, column = PYRAMID[room]
                visits[row * height + min(63 - y, height - 1), column * width + min(x, width - 1)] += 1
    figure = Figure(figsize=(WIDTH, 2.9), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(np.ma.masked_equal(visits, 0), "viridis_r", vmin=0, vmax=len(records), interpolation="none")
    for room, (row, column) in enumerate(PYRAMID):
        left, top = column * width - 0.5, row * height - 0.5
        axes.fill(
            [left, left + width, left + width, left],
            [top, top, top + height, top + height],
            fill=False,
            ec="0.8",
            lw=0.6,
        )
        axes.text(left + 1, top + 6, str(room), color="0.6", fontsize=6)
    axes.set_title(wrapped(f"{method}: visited positions", 70))
    axes.set_axis_off()
    figure.colorbar(image, label="seeds", shrink=0.7, ticks=range(len(records) + 1))
    return figure
