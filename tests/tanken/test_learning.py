"""Whole runs that must learn. Each trains in stages until it succeeds, within a budget several times its usual need."""

import math

import numpy as np
import pytest
import torch
from helpers import lines, saved, stored, tiny

from actors.envs.environment import random_play
from actors.envs.task import find_task
from actors.policies.a3c import A3CPolicy
from actors.policies.base import Steps
from tanken.training import launch

DREAMER = {
    "gamma": 0.9,
    "batch": 8,
    "replay__steps_per_update": 4,
    "model__deter": 32,
    "model__units": 32,
    "train__model_lr": 3e-3,
    "train__actor_lr": 3e-3,
    "train__critic_lr": 3e-3,
    "train__slow_critic_every": 10,
    "train__reward_scale": 10,
    "train__entropy": 0.01,
}
A3C = {"train__optimizer": "adam", "train__lr": 3e-3}
RAINBOW = {
    "batch": 32,
    "train__lr": 2e-3,
    "train__target_every": 10,
    "epsilon__decay_steps": 500,
    "model__max_value": 3,
    "model__atoms": 21,
}


def frames_until(succeeded, run, preset, stage, stages, **changes):
    """Infinity if the budget runs out."""
    for number in range(1, stages + 1):
        status = launch.train(tiny(preset, frames=number * stage, **changes), run, may_resume=True)
        if succeeded(status):
            return status["frames"]
    return math.inf


def solves_the_cue(run, preset, stage, **changes):
    cue = {"game": "toys:Cue-v0", "eval__episodes": 30, "envs_per_worker": 8}
    return frames_until(lambda status: status["task_score"] == 2, run, preset, stage, 10, **cue, **changes) < math.inf


@pytest.mark.parametrize("preset", ["dreamer", "explore", "dreamer-small"])
def test_dreamer_solves_the_cue(tmp_path, preset):
    assert solves_the_cue(tmp_path, preset, 400, eval__mode=True, **DREAMER)


@pytest.mark.parametrize("preset", ["a3c", "a3c-attention", "a3c-local", "a3c-variance"])
def test_a3c_solves_the_cue_under_reward_noise(tmp_path, preset):
    assert solves_the_cue(tmp_path, preset, 3000, env__reward_noise_variance=0.05, **A3C)


def test_a3c_solves_the_cue_with_the_papers_rmsprop(tmp_path):
    assert solves_the_cue(tmp_path, "a3c-variance-paper", 10_000)


@pytest.mark.parametrize(
    ("preset", "changes"), [("rainbow", {}), ("rainbow-small", {}), ("rainbow-noisy", {"epsilon__decay_steps": 0})]
)
def test_rainbow_solves_the_cue(tmp_path, preset, changes):
    assert solves_the_cue(tmp_path, preset, 500, **RAINBOW | changes)


@pytest.mark.parametrize(
    ("preset", "frames", "metric", "changes"),
    [
        ("dreamer", 1200, "task/value", DREAMER),
        ("a3c-variance", 8000, "a3c/value", A3C | {"train__lr": 1e-3}),
        ("rainbow", 1500, "task/value", RAINBOW | {"model__max_value": 8}),
    ],
)
def test_a_time_limit_is_no_death(tmp_path, preset, frames, metric, changes):
    """With the limit as death the value would be under 3. The variance branch must also stay finite here."""
    settings = changes | {"game": "toys:Constant-v0", "gamma": 0.8, "env__reward": "raw"}
    launch.train(tiny(preset, frames=frames, **settings), tmp_path)
    launch.resume(tmp_path, {"frames": frames * 1.25})
    row = lines(tmp_path / "metrics.jsonl")[-1]
    assert row[metric] == pytest.approx(1 / (1 - 0.8), rel=0.1)
    assert row["learner/skipped_steps"] == 0


def test_the_variance_branch_finds_each_states_noise(tmp_path):
    changes = {"game": "toys:TwoNoises-v0", "env__reward": "raw", "envs_per_worker": 16, "chunk": 20}
    settings = tiny("a3c-variance", frames=30_000, **A3C | changes | {"train__lr": 1e-3})
    launch.train(settings, tmp_path)
    task, state = find_task(settings), saved(tmp_path, "learner")["learner"]
    policy = A3CPolicy(settings, task)
    policy.load_state_dict({name: state[f"policy.{name}"] for name in policy.state_dict()})
    rows = random_play(settings, task, 40)
    cues, vectors, *_ = Steps.of(rows[rows["first"]])
    torch.testing.assert_close(
        policy.network.encode(cues, vectors).variance, torch.where(cues[:, 0, 0, 0] > 0, 0.25, 1), rtol=0.3, atol=0
    )


@pytest.mark.parametrize(
    ("kind", "scale", "lr"), [("cts", 0.05, 1), ("pixelcnn", 2, 3e-3), ("rnd", 0.3, 1e-3), ("icm", 0.5, 1e-4)]
)
def test_each_frame_bonus_draws_rainbow_to_new_pictures(tmp_path, kind, scale, lr, seed=0):
    game = {"game": "toys:Gallery-v0", "env__as_bytes": True}
    agent = RAINBOW | {"gamma": 0.5, "model__stack": 1, "train__steps": 1, "epsilon__decay_steps": 800, "seed": seed}
    bonus = {"bonus__kind": kind, "bonus__scale": scale, "bonus__size": 16, "bonus__lr": lr}
    launch.train(tiny("rainbow", frames=1200, **game | agent | bonus), tmp_path)
    assert (
        np.mean(stored(tmp_path)[1]["action"][:, -20:] == 2) > 0.7
    )  # of the last steps; it is 0.1 to 0.6 with no bonus
