"""Puts the report together."""

import logging
from collections import defaultdict
from pathlib import Path
from typing import Any

import jinja2

from configs.paths import write_whole
from tanken.reports import charts, summaries
from tanken.reports.comparison import Comparison
from tanken.reports.curves import Curves
from tanken.reports.exports import Exports
from tanken.reports.figures import curves_figure, grid_figure
from tanken.reports.maps import map_figure
from tanken.reports.published import SOURCES, published_at
from tanken.reports.runs import Record, grouped
from tanken.reports.series import Rows
from tanken.reports.style import Styles, styled, styles_of
from tanken.reports.suites import Suite, find_suites
from tanken.reports.tables import Bold, number, span

log = logging.getLogger("tanken")

MOST_TASKS = 12  # a quantity that more tasks have is drawn only in its grid


def write_report(comparison: Comparison, out: Path, smooth: bool) -> Path:
    """Returns the folder of the exports. `smooth` applies to them, and is how the page opens."""
    curves, suites = comparison.curves(), list(find_suites(comparison))
    exports, styles = Exports(out.with_name(f"{out.stem}_files"), smooth), styles_of(comparison.methods)
    data = _data(comparison, [each.smoothed() if smooth else each for each in curves], suites)
    for name, rows in data.items():
        exports.add_rows(name, rows)
    by_quantity = defaultdict(list)
    for each in curves:
        by_quantity[each.quantity].append(each)
    grids = {quantity: own for quantity, own in by_quantity.items() if len(own) > 1}
    alone = [each for each in curves if len(by_quantity[each.quantity]) <= MOST_TASKS]
    with styled():
        tasks = [
            _task(runs, comparison.budgets[task], data["final"], alone, styles, exports)
            for task, runs in comparison.tasks.items()
        ]
        parts = {
            "suites": [_suite(suite, styles, exports) for suite in suites],
            "scores": exports.add_table("scores", summaries.scores_table(comparison, data["final"])),
            "grids": [exports.add_figure(f"grid {name}", grid_figure(own, styles)) for name, own in grids.items()],
            "tasks": tasks,
            "settings": summaries.settings_table(comparison.records),
            "changes": summaries.changes_table(data["changes"]),
            "provenance": summaries.provenance_table(comparison.records),
        }
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    templates.filters.update(number=number, span=span)
    templates.tests["bold"] = lambda cell: isinstance(cell, Bold)
    page = templates.get_template("page.html").render(parts, runs=data["runs"], smooth=smooth, sources=SOURCES)
    exports.write()
    write_whole(out, page)
    if held_back := [runs for runs, task in zip(comparison.tasks.values(), tasks, strict=True) if task["further"]]:
        _warn_of_budgets(held_back)
    return exports.folder


def _warn_of_budgets(tasks: list[list[Record]]) -> None:
    runs = [run for own in tasks for run in own]
    shortest = min([run for run in runs if len(run.evaluated)] or runs, key=lambda run: run.frames)
    log.warning(
        "Some runs went further than the budget that all have reached, on %s. The shortest is %s. "
        "--at chooses another budget.",
        runs[0].task if len(tasks) == 1 else f"{len(tasks)} tasks",
        shortest.folder.path,
    )


def _data(comparison: Comparison, curves: list[Curves], suites: list[Suite]) -> dict[str, Rows]:
    """The rows of each CSV file."""
    data = {
        "final": comparison.final_rows(),
        "runs": comparison.run_rows(),
        "settings": comparison.settings_rows(),
        "changes": comparison.change_rows(),
        "curves": [row for each in curves for row in each.mean_rows()],
        "seeds": [row for each in curves for row in each.seed_rows()],
    }
    if suites:
        data["aggregates"] = [row for suite in suites for row in suite.aggregate_rows()]
        data["profiles"] = [row for suite in suites for row in suite.profile_rows()]
        data["improvement"] = [row for suite in suites for row in suite.improvement_rows()]
    return data


def _suite(suite: Suite, styles: Styles, exports: Exports) -> dict[str, Any]:
    tables = {"aggregates": summaries.aggregates_table(suite)}
    figures = {"aggregates": charts.aggregates_figure(suite, styles), "profiles": charts.profile_figure(suite, styles)}
    if suite.improvements:
        tables["improvement"] = summaries.improvements_table(suite)
        figures["improvement"] = charts.improvement_figure(suite, styles)
    return {
        "protocol": suite.protocol,
        "tables": [exports.add_table(f"{name} {suite.protocol}", table) for name, table in tables.items()],
        "figures": [exports.add_figure(f"{name} {suite.protocol}", figure) for name, figure in figures.items()],
    }


def _task(
    runs: list[Record], budget: int, final: Rows, curves: list[Curves], styles: Styles, exports: Exports
) -> dict[str, Any]:
    name, own = str(runs[0].task), [each for each in curves if each.runs[0].task == runs[0].task]
    figures = [exports.add_figure(f"{name} {each.quantity}", curves_figure(each, styles)) for each in own]
    for method, seeds in grouped(runs, "method").items():
        if runs[0].task.game == "MontezumaRevenge" and any(seed.places for seed in seeds):
            figures.append(exports.add_figure(f"{name} map {method}", map_figure(method, seeds)))
    return {
        "name": name,
        "unit": runs[0].unit,
        "budget": budget,
        "head_starts": summaries.head_starts(runs),
        "further": sum(run.frames > budget + run.slack(budget) for run in runs),
        "final": [row for row in final if row["task"] == name],
        "published": published_at(name, budget),
        "figures": figures,
    }
