"""The noisy TV of KeyMaze must catch curiosity alone, and not its product with centred novelty.

Finding the goal is luck in part, so that comparison is the study `maze`, and no test.
"""

import numpy as np
import pytest
from helpers import lines

import tanken

STEPS = 4000
SETTINGS = {
    "game": "KeyMaze",
    "frames": STEPS,
    "workers": 0,
    "envs_per_worker": 4,
    "threads": 1,
    "device": "cpu",
    "precision": "float32",
    "publish_every": 4,
    "log_seconds": 1,
    "gamma": 0.98,
    "eval": {"episodes": 0},
    "replay": {"prefill": 500, "recent": 0.5},
    "explorer": {"centre_bonus": True, "normalise_bonus": True, "normalise_advantage": True}
    | {"entropy": 0.2, "novelty_of_prior": True},
}


def share_at_the_tv(kind, run, seed=0):
    """In the second half of a run."""
    tanken.train("dreamer-small", run, bonus={"kind": kind, "scale": 0.04, "lr": 1e-3}, seed=seed, **SETTINGS)
    rows = lines(run / "metrics.jsonl")
    steps = np.diff([0, *(row["steps"] for row in rows)])
    late = [row["steps"] > STEPS / 2 for row in rows]
    return np.average([row.get("explore/noisy_share", 0) for row in rows], weights=steps * late)


@pytest.mark.longest
def test_the_tv_catches_curiosity_alone_and_not_the_product(tmp_path):
    assert share_at_the_tv("curiosity", tmp_path / "alone") > 2 * share_at_the_tv("product", tmp_path / "product")
