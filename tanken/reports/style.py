"""What all figures share: the fonts, each method's colour, and legends that leave the plots their size."""

import textwrap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import cycle, product
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from rich.cells import cell_len

Styles = dict[str, dict[str, Any]]  # by method: the keywords of its line

STYLE: Any = {
    "font.family": ["DejaVu Sans", "IPAexGothic", "sans-serif"],  # the second has the Japanese letters
    "font.size": 9,
    "legend.fontsize": 8,
    "legend.frameon": False,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}
COLOURS = [matplotlib.colormaps["tab20"](i) for i in (*range(0, 20, 2), *range(1, 20, 2))]
DASHES = ["-", "--", "-."]  # dots mean that seeds are missing
WIDTH = 6.4  # inches, as are the next three
LETTER, LINE, HANDLE = 0.072, 0.135, 0.55  # of a legend: a letter's width, a line's height, an entry's other width


@contextmanager
def styled() -> Iterator[None]:
    """Leaves the user's own settings of matplotlib as they were."""
    with matplotlib.rc_context():
        import matplotlib_fontja  # noqa: F401 (importing it registers the font, and changes the settings)

        matplotlib.rcParams.update(STYLE)
        yield


def styles_of(methods: list[str]) -> Styles:
    kinds = cycle(product(DASHES, COLOURS))
    return {method: {"color": colour, "ls": dash} for method, (dash, colour) in zip(methods, kinds, strict=False)}


def wrapped(text: str, letters: int) -> str:
    """A Japanese letter is as wide as two."""
    return textwrap.fill(text, max(1, letters * len(text) // max(1, cell_len(text))))


def add_legend(figure: Figure, entries: Mapping[str, Artist]) -> float:
    """Makes the figure taller by a legend at its foot. Returns the legend's height in inches."""
    width, height = figure.get_size_inches()
    labels = [wrapped(label, int((width - HANDLE) / LETTER)) for label in entries]
    longest = max(cell_len(line) for label in labels for line in label.split("\n"))
    columns = max(1, min(len(labels), int(width / (HANDLE + LETTER * longest))))
    rows = -(-len(labels) // columns)
    added = 0.12 + LINE * (1.3 * rows + sum(label.count("\n") for label in labels))
    figure.set_size_inches(width, height + added)
    figure.legend(list(entries.values()), labels, loc="lower center", ncols=columns)
    return added
