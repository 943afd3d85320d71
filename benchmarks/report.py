"""Times a report on synthetic runs of 57 games x 5 methods x 5 seeds: python benchmarks/report.py FOLDER

The runs are written to the folder, unless it has them. They take about a gigabyte.
"""

import json
import resource
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np

from configs.load import dump, flatten, load
from tanken.folder import RunFolder
from tanken.reports.published import ATARI_57

METHODS = "product", "curiosity", "novelty", "plan2explore", "none"
SEEDS, FRAMES = 5, 10_000_000
EPISODES, EVALUATIONS = 2_500, 100  # each evaluation has 4 more episodes
ROWS, METRICS = 360, 40  # an hour's metrics


def write_runs(root: Path) -> None:
    rng = np.random.default_rng(0)
    counters = (
        {"frames": FRAMES * row // ROWS, "steps": FRAMES // 4 * row // ROWS, "seconds": 10.0 * row}
        for row in range(1, ROWS + 1)
    )
    metrics = _lines(row | {f"loss/number_{i}": rng.random() for i in range(METRICS - 3)} for row in counters)
    for (game, ends), (rank, kind) in product(ATARI_57.items(), enumerate(METHODS)):
        level = rng.lognormal(-0.2 * rank) * (ends["human"] - ends["random"])
        settings = load("explore", {"game": game, "label": kind, "bonus.kind": kind, "workers": 12})
        for seed in range(SEEDS):
            own, folder = settings.model_copy(update={"seed": seed}), RunFolder(root / game / kind / f"seed-{seed}")
            folder.path.mkdir(parents=True)
            folder.create(dump(own), flatten(own.model_dump()))
            folder.write_status({"state": "finished", "frames": FRAMES})
            folder.metrics.write_text(metrics)
            folder.episodes.write_text(_lines(_episodes(ends["random"], level * rng.lognormal(0, 0.3), rng)))


def _episodes(start: float, gain: float, rng: np.random.Generator) -> list[dict]:
    evaluated = np.arange(1, EVALUATIONS + 1).repeat(4) * FRAMES // EVALUATIONS
    rows = []
    for policy, frames in {"explore": np.sort(rng.integers(1, FRAMES, EPISODES)), "task": evaluated}.items():
        scores = (start + gain * np.tanh(2 * frames / FRAMES) * rng.lognormal(0, 0.2, len(frames))).round()
        for count, score in zip(frames.tolist(), scores.tolist(), strict=True):
            rows.append({"frames": count, "policy": policy, "score": score, "length": 1000, "truncated": False})
    return rows


def _lines(rows) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


if __name__ == "__main__":
    root = Path(sys.argv[1])
    if not (root / "runs").exists():
        write_runs(root / "runs")
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "tanken", "report", root / "runs", "--out", root / "report.html"], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{time.monotonic() - began:.0f} s, of which {used.ru_utime + used.ru_stime:.0f} s on the processor")
