"""The tables that sum a comparison up."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from configs.load import show
from tanken.reports.bootstrap import Estimate
from tanken.reports.comparison import Comparison
from tanken.reports.methods import differing
from tanken.reports.published import ATARI_57
from tanken.reports.runs import Record
from tanken.reports.series import Rows
from tanken.reports.suites import Suite
from tanken.reports.tables import MINUS, NOTHING, Bold, Table, counted, number, span

ENOUGH_SEEDS = 10  # for a bootstrap interval to cover about what it says


def scores_table(comparison: Comparison, final: Rows) -> Table:
    """Tasks x methods."""
    by_task: dict[str, dict[str, Any]] = defaultdict(dict)
    for row in final:
        if row["seeds"]:
            by_task[row["task"]][row["method"]] = row
    counts = {row["seeds"] for row in final} - {0}
    ends = ["random", "human"] if any(str(task) in ATARI_57 for task in comparison.tasks) else []

    def cell(row: dict[str, Any] | None, rivals: list[float]) -> str:
        if row is None:
            return NOTHING
        mean, text = row["task_score"], number(row["task_score"])
        text += "" if row["high"] is None else f" ± {number(row['high'] - mean, like=mean)}"
        text += f" ({row['seeds']})" if len(counts) > 1 else ""
        return Bold(text) if mean == max(rivals) > min(rivals) else text

    rows = []
    for task in comparison.tasks:
        own = by_task[str(task)]
        means = [row["task_score"] for row in own.values()]
        frames = span(row[end] for row in own.values() for end in ("least_frames", "most_frames"))
        references = [number(ATARI_57.get(str(task), {}).get(end)) for end in ends]
        rows.append([str(task), frames, *references, *(cell(own.get(m), means) for m in comparison.methods)])
    units = " or ".join(sorted({record.unit for record in comparison.records})).capitalize()
    seeds = counted(max(counts), "seed") if len(counts) == 1 else "seeds, whose number is in brackets"
    caption = f"Task scores: the mean of {seeds}, ± its 95% t-interval. The highest mean is bold, significant or not."
    if left_out := sum(row["left_out"] for row in final):
        caption += f" Left out for lack of a score at the budget: {counted(left_out, 'run')}."
    caption += head_starts(comparison.records)
    return Table(caption, ["Task", units, *map(str.title, ends), *comparison.methods], rows)


def aggregates_table(suite: Suite) -> Table:
    rows = [[method, *(_estimate(each[method]) for each in suite.aggregates.values())] for method in suite.methods]
    counts = [count for own in suite.seeds.values() for count in own]
    seeds = counted(max(counts), "seed") if min(counts) == max(counts) else f"{min(counts)} to {max(counts)} seeds"
    caption = f"Human-normalised scores on {len(suite.games)} games at {span(suite.frames)} frames, with {seeds} each."
    return Table(caption + _caveats(suite), ["Method", *suite.aggregates], rows)


def improvements_table(suite: Suite) -> Table:
    rows = [
        [one, *(NOTHING if one == other else _estimate(suite.improvements[one, other]) for other in suite.methods)]
        for one in suite.methods
    ]
    caption = "The probability that a run of the row's method beats one of the column's, on a game drawn at random."
    return Table(caption + _caveats(suite), ["Method", *suite.methods], rows)


def head_starts(records: Iterable[Record]) -> str:
    """A sentence to add to a caption, if any of the runs had `init_from`."""
    methods = "; ".join(dict.fromkeys(record.method for record in records if record.values.get("init_from")))
    return methods and f" These began with another run's world model, whose frames are not counted: {methods}."


def settings_table(records: list[Record]) -> Table:
    """For each setting in which runs differ: its values, and the methods that have each."""
    rows = []
    for name in differing(records):
        if name not in ("seed", "label", "game"):
            holders = _methods_by(records, [show(r.values[name]) if name in r.values else None for r in records])
            rows += [[name * (not place), value, methods] for place, (value, methods) in enumerate(holders.items())]
    return Table("Settings in which the runs differ", ["Setting", "Value", "Methods"], rows)


def changes_table(changes: Rows) -> Table:
    rows = [
        [
            row["task"],
            row["method"],
            str(row["seed"]),
            "not recorded" if row["frames"] is None else f"{row['frames']:,}",
        ]
        + [show(row[name]) for name in ("setting", "before", "after")]
        for row in changes
    ]
    return Table("Settings that changed within a run", ["Task", "Method", "Seed", "At", "Setting", "From", "To"], rows)


def provenance_table(records: list[Record]) -> Table:
    makers = _methods_by(records, [tuple(part or NOTHING for part in r.made_by.values()) for r in records])
    rows = [[*maker, methods] for maker, methods in makers.items()]
    return Table("What made the runs", ["tanken", "Your commit", "Hardware", "Methods"], rows)


def _caveats(suite: Suite) -> str:
    text = ""
    if max(map(min, suite.seeds.values())) > 1:
        text += " In brackets are 95% stratified bootstrap intervals"
        is_few = min(map(min, suite.seeds.values())) < ENOUGH_SEEDS
        text += ", which cover less than that with so few seeds." if is_few else "."
    if suite.left_out:
        text += f" Left out for lack of scores: {'; '.join(suite.left_out)}."
    return text + head_starts(suite.runs)


def _methods_by(records: list[Record], keys: list[Any]) -> dict[Any, str]:
    """The methods whose runs have each key, but for None."""
    methods: dict[Any, dict[str, None]] = defaultdict(dict)
    for record, key in zip(records, keys, strict=True):
        methods[key][record.method] = None
    return {key: ", ".join(names) for key, names in methods.items() if key is not None}


def _estimate(estimate: Estimate) -> str:
    value, low, high = (f"{x:z.3f}".replace("-", MINUS) for x in estimate)
    return value if np.isnan(estimate.low) else f"{value} ({low}, {high})"
