"""The figures that compare methods across games."""

from collections.abc import Mapping

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from tanken.reports.bootstrap import Estimate
from tanken.reports.style import WIDTH, Styles, add_legend, wrapped
from tanken.reports.suites import Suite

LETTERS = 26  # in a line of a method's name


def aggregates_figure(suite: Suite, styles: Styles) -> Figure:
    figure, panels = _rows_figure(suite.methods, len(suite.aggregates))
    for axes, (name, estimates) in zip(panels, suite.aggregates.items(), strict=True):
        _draw_intervals(axes, estimates, styles)
        axes.set_title(name)
    figure.supxlabel("human-normalised score", fontsize=9)
    return figure


def improvement_figure(suite: Suite, styles: Styles) -> Figure:
    """The first method against each of the others."""
    first, *others = suite.methods
    figure, (axes,) = _rows_figure(others, 1)
    _draw_intervals(axes, {other: suite.improvements[first, other] for other in others}, styles)
    axes.axvline(0.5, color="grey", ls="--", lw=1)
    axes.set(xlim=(-0.01, 1.01))
    figure.supxlabel(wrapped(f"probability that {first} improves on each", 80), fontsize=9)
    return figure


def profile_figure(suite: Suite, styles: Styles) -> Figure:
    figure, lines = Figure(figsize=(WIDTH, 2.9), layout="constrained"), {}
    axes = figure.subplots()
    for method, (share, low, high) in suite.profiles.items():
        (lines[method],) = axes.plot(suite.thresholds, share, **styles[method], lw=1.3)
        axes.fill_between(suite.thresholds, low, high, color=styles[method]["color"], alpha=0.15, lw=0)
    axes.set(xlabel="human-normalised score", xlim=suite.thresholds[[0, -1]])
    axes.set(ylabel="share of runs above it", ylim=(-0.01, 1.01))
    foot = add_legend(figure, lines) / figure.get_figheight()
    figure.set_layout_engine("constrained", rect=(0, foot, 1, 1 - foot))
    return figure


def _rows_figure(methods: list[str], columns: int) -> tuple[Figure, list[Axes]]:
    labels = [wrapped(method, LETTERS) for method in methods]
    row = 0.13 + 0.15 * max(label.count("\n") + 1 for label in labels)
    figure = Figure(figsize=(WIDTH, 0.9 + row * len(labels)), layout="constrained")
    panels = list(figure.subplots(1, columns, sharey=True, squeeze=False, gridspec_kw={"wspace": 0.08})[0])
    panels[0].set_yticks(range(len(labels)), labels)
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    return figure, panels


def _draw_intervals(axes: Axes, estimates: Mapping[str, Estimate], styles: Styles) -> None:
    for place, (method, (value, low, high)) in enumerate(estimates.items()):
        axes.plot([low, high], [place, place], color=styles[method]["color"], lw=10, alpha=0.75, solid_capstyle="butt")
        axes.plot(value, place, "k|", ms=10)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    axes.grid(False, axis="y")
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
