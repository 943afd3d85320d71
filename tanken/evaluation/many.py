"""`tanken eval` of many runs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from configs.errors import BadInput
from tanken.evaluation.agent import Agent
from tanken.evaluation.scoring import describe_changes, describe_mean, evaluate
from tanken.reports.comparison import Comparison
from tanken.reports.tables import counted, span
from tanken.stats import interval


def evaluate_each(
    paths: Iterable[str | Path], load: Callable[[Path], Agent], episodes: int, seed: int
) -> Iterator[dict[str, Any]]:
    """A result for each run in or below the folders, named as in a report. None plays unless all can be loaded."""
    records = Comparison.read(paths).records
    for record in records:
        try:
            load(record.folder.path)
        except BadInput as error:
            raise BadInput(f"Cannot evaluate {record.folder.path}. {error}") from None
    for record in records:
        yield record.names | evaluate(load(record.folder.path), episodes, seed, video=None)


def summarise_seeds(results: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each method and the task that it was trained on, the mean of its seeds' means."""
    groups = defaultdict(list)
    for result in results:
        groups[result["task"], result["method"]].append(result)
    summaries = []
    for (task, method), seeds in groups.items():
        means, frames = [seed["mean"] for seed in seeds], [seed["frames"] for seed in seeds]
        summaries.append(
            {"task": task, "method": method, "seeds": len(seeds), "mean": fmean(means), "interval": interval(means)}
            | {
                "least_frames": min(frames),
                "most_frames": max(frames),
                **{name: seeds[0][name] for name in ("unit", "policy", "changed")},
            }
        )
    return summaries


def print_results(results: Iterable[dict[str, Any]]) -> None:
    """Each as it comes, and then each method's."""
    seen = []
    for result in results:
        cut = f", with {count} episodes ended at the time limit" if (count := result["truncated"]) else ""
        print(f"{result['run']} at {result['frames']:,} {result['unit']}: {describe_mean(result)}{cut}", flush=True)
        seen.append(result)
    print(f"\nMeans over seeds, of the {seen[0]['policy']} policy:")
    for own in summarise_seeds(seen):
        frames = f"{span([own['least_frames'], own['most_frames']])} {own['unit']}"
        task = own["task"] + describe_changes(own["changed"])
        print(task, own["method"], counted(own["seeds"], "seed"), frames, describe_mean(own), sep=" | ")
