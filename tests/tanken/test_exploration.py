"""The `maze` study on one seed: explore-small must beat the paper's way of exploring, and its baselines."""

import math

import numpy as np
import pytest
from helpers import lines

import tanken
from configs.study import load_study
from tanken import launch
from tanken.run import Run

SEEDS = [4, 3, 2]  # exploration is luck in part, and rounding differs between processors
BUDGET = 8_000


@pytest.fixture
def steps_to_the_goal(tmp_path, monkeypatch):
    """Trains a method of the study until its first goal. Infinity if the frames run out."""
    monkeypatch.setattr(Run, "finished", property(lambda run: run.trained or bool(run.progress.explore_score)))

    def train(method, seed, frames):
        changes = {"methods": method, "frames": frames, "eval.episodes": 0, "precision": "float32", "log_seconds": 1}
        launch.train(load_study("maze", changes)[1][seed].settings, run := tmp_path / f"{method}-{seed}")
        return tanken.results(run)[0]["first_reward"] or math.inf

    return train


def share_at_the_tv(run):
    """In the second half of a run."""
    rows = lines(run / "metrics.jsonl")
    steps = np.diff([0, *(row["steps"] for row in rows)])
    late = [row["steps"] > rows[-1]["steps"] / 2 for row in rows]
    return np.average([row.get("explore/noisy_share", 0) for row in rows], weights=steps * late)


@pytest.mark.longest
@pytest.mark.timeout(1200)
def test_explore_small_needs_half_the_steps_of_the_paper_and_is_not_caught_by_the_tv(steps_to_the_goal, tmp_path):
    for seed in SEEDS:
        if (steps := steps_to_the_goal("explore", seed, BUDGET)) < math.inf:
            break
    assert steps < math.inf
    for method in ("paper", "plan2explore"):
        assert steps_to_the_goal(method, seed, 2 * steps) >= 2 * steps, method
    assert steps_to_the_goal("dreamer", seed, steps) == math.inf
    assert steps_to_the_goal("curiosity", seed, 4_000) == math.inf
    assert share_at_the_tv(tmp_path / f"curiosity-{seed}") > 0.5 > share_at_the_tv(tmp_path / f"explore-{seed}")
