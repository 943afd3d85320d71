"""Using a Gymnasium environment: from Python, with workers, in videos and reports, and in `tanken preview`."""

import threading

import cv2
import gymnasium as gym
import numpy as np
import pytest
import toys
from gymnasium.spaces import Box, Dict, MultiDiscrete, Text
from helpers import lines, overrides, scores, tiny
from helpers import tanken as command

import tanken
from actors.envs import finding
from configs.load import dump, load, parse_overrides
from configs.migrations import upgrade_settings
from tanken.preview import preview
from tanken.training.display import describe

GAUGES = Box(-np.inf, np.inf, (2,), np.float64), [np.array([0.002, 5e4]), np.array([0.003, 5e4])]
TORQUES = Box(10, 14, (1,)), [[11], [13.5]]
CHOICES = MultiDiscrete([3, 3], start=[1, 1]), [[1, 3], [3, 2]]
DREAMER = {"model__deter": 32, "model__units": 32, "model__rssm_units": 32, "batch": 16, "train__length": 4}
DREAMER |= {"train__horizon": 2, "train__actor_lr": 2e-3, "train__critic_lr": 5e-3, "train__model_lr": 5e-3}
DREAMER |= {"replay__steps_per_update": 4, "frames": 1800, "train__context": 0}
A3C = {"train__optimizer": "adam", "train__lr": 3e-3, "envs_per_worker": 8, "frames": 8000}
RAINBOW = {"train__lr": 3e-3, "frames": 800, "epsilon__decay_steps": 300, "train__target_every": 20}


@pytest.mark.parametrize(
    ("preset", "changes", "actions"),
    [
        ("dreamer-small", DREAMER, TORQUES),
        ("dreamer-small", DREAMER, CHOICES),
        ("a3c", A3C, TORQUES),
        ("a3c", A3C, CHOICES),
        ("rainbow", RAINBOW, (None, (0, 1))),
    ],
    ids=["dreamer-box", "dreamer-choices", "a3c-box", "a3c-choices", "rainbow"],
)
def test_a_gauge_of_a_thousandth_beside_fifty_thousand_decides_the_action(preset, changes, actions, tmp_path, seed=0):
    """A blind agent scores at most -0.25 with torques, 0.25 with choices, and otherwise 0.5."""
    settings = overrides(preset, env__reward="raw", eval__episodes=40, seed=seed, **changes)
    status = tanken.train(preset, tmp_path, **settings | {"game": lambda: toys.Shown(*GAUGES, *actions)})
    assert status["task_score"] > (0.4 if actions is TORQUES else 0.8)


def test_by_default_a3c_learns_from_large_rewards_that_a_clip_would_make_alike(tmp_path, seed=0):
    def make():
        return gym.wrappers.TransformReward(toys.Shown(*GAUGES), lambda reward: 1000 * reward - 5000)

    settings = overrides("a3c-variance", eval__episodes=40, seed=seed, **A3C)
    assert tanken.train("a3c-variance", tmp_path, **settings | {"game": make})["task_score"] > -4200


def test_a_function_is_trained_reported_and_opened_again(tmp_path, capsys):
    def make():
        space = Dict(eye=Box(0, 9, (5, 5, 5), np.uint8), body=GAUGES[0], mission=Text(3))
        seen = [{"eye": np.full((5, 5, 5), i, "u1"), "body": GAUGES[1][i], "mission": "go"} for i in range(2)]
        return toys.Shown(space, seen, *TORQUES)

    status = tanken.train("explore", run := tmp_path / "run", **overrides("explore", game=make, frames=60))
    assert capsys.readouterr().out.count("Left out, as they are no numbers: observation['mission']") == 1
    assert describe(status)["steps"] == "64 of 60"
    assert {row["info/side"] for row in lines(run / "episodes.jsonl")} == {0, 1}
    assert b"explore/info/side" in next((run / "tensorboard").iterdir()).read_bytes()
    assert "explore info/side" in (tanken.report(run, out=tmp_path / "r.html") / "curves.csv").read_text()
    assert "rames" not in (tmp_path / "r.html").read_text().partition("<h2>")[2].partition("<h2>")[0]

    finding._passed.clear()  # as in another process
    with pytest.raises(tanken.BadInput, match="Pass it again"):
        tanken.load(run)
    assert tanken.resume(run, frames=80, game=make)["frames"] == 80
    assert tanken.evaluate(run, episodes=1, video=tmp_path / "play.mp4", game=make)["unit"] == "steps"
    agent = tanken.load(run)
    observation, _ = (env := agent.environment()).reset(seed=0)
    assert observation in env.observation_space
    assert (action := agent.act(observation)) in env.action_space
    assert env.step(action)[2:] == (True, False, {"side": observation["image"].max()})


@pytest.mark.parametrize("preset", ["dreamer", "a3c"])
def test_a_lone_game_that_meddles_with_the_global_generators_repeats_and_is_evaluated(preset, tmp_path):
    played = []
    for number, seed in enumerate((0, 0, 1)):
        changes = {"game": "toys:Unruly-v0", "frames": 60, "seed": seed, "eval__episodes": 3, "eval__every": 25}
        np.random.seed(number)
        tanken.train(preset, run := tmp_path / str(number), **overrides(preset, **changes))
        played.append(scores(run, "explore") + scores(run, "task") + tanken.evaluate(run, episodes=2)["scores"])
        assert len(scores(run, "task")) % 3 == 0 < len(scores(run, "task"))
        assert np.random.rand() == np.random.RandomState(number).rand()
    assert played[0] == played[1] != played[2]
    assert len(set(played[0][:-2])) == len(played[0][:-2])


def test_a_game_that_seeds_torch_does_not_fix_the_agents_samples(tmp_path):
    tanken.train("a3c", tmp_path, **overrides("a3c", game="toys:Unruly-v0", frames=8))
    agent = tanken.load(tmp_path)
    env, actions = agent.environment(), []
    for _ in range(30):
        env.reset()
        agent.reset()
        actions.append(agent.act(env.step(0)[0]))
    assert set(actions) == {0, 1}


def test_a_game_that_cannot_reach_a_worker_is_refused_before_a_folder_is_made(tmp_path, monkeypatch):
    lock = threading.Lock()
    monkeypatch.setitem(gym.registry, "Locked-v0", gym.envs.registration.EnvSpec("Locked-v0", lambda: lock and Drawn()))
    with pytest.raises(tanken.BadInput, match="cannot be sent to a worker"):
        tanken.train("a3c", tmp_path / "run", **overrides("a3c", game="Locked-v0", workers=1))
    assert not (tmp_path / "run").exists()


def test_arguments_are_read_from_words_and_survive_the_run_folder(tmp_path):
    words = ["env.kwargs.size=3", "env.kwargs.map.name=hill", 'env.kwargs={"a.b" = [1.5]}', 'env.wrappers=["W"]']
    settings = load("dreamer", parse_overrides(words))
    assert settings.env.kwargs == {"size": 3, "map": {"name": "hill"}, "a.b": [1.5]}
    (tmp_path / "saved.toml").write_text(dump(settings))
    assert load(tmp_path / "saved.toml") == settings
    assert load(tmp_path / "saved.toml", {"env.kwargs.size": (1, 2)}).env.kwargs == settings.env.kwargs | {
        "size": [1, 2]
    }
    with pytest.raises(tanken.BadInput, match="make the game in a function"):
        load("dreamer", {"env.kwargs.size": None})


@pytest.mark.parametrize(
    ("game", "now", "as_bytes"),
    [("Blackjack-v1", "ale_py:Blackjack-v1", False), ("Pong", "Pong", False), ("m:Tetris-v0", "m:Tetris-v0", True)],
)
def test_a_stored_run_plays_what_it_played_and_sees_what_it_saw(game, now, as_bytes):
    values = upgrade_settings({"algorithm": "a3c", "game": game, "env.size": 80})
    assert [values[name] for name in ("game", "env.as_bytes", "env.atari_size")] == [now, as_bytes, 80]
    assert upgrade_settings(values) == values


class Drawn(toys.Shown):
    metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012

    def __init__(self, render_mode=None):
        super().__init__(*GAUGES, *TORQUES)
        self.render_mode = render_mode

    def render(self):
        return np.full((400, 600, 3), (255, 0, 0), np.uint8)


def test_a_preview_shows_the_spaces_the_rewards_and_the_games_own_rendering(tmp_path, monkeypatch):
    monkeypatch.setitem(gym.registry, "Drawn-v0", gym.envs.registration.EnvSpec("Drawn-v0", Drawn))
    text = "\n".join(preview(tiny("a3c", game="Drawn-v0", env__reward="clip"), tmp_path / "a.png"))
    for fact in ("read as 2 numbers", "a vector of 2", "from -1 to 1", "Rewards: -2.", "makes -1 to", "info/side"):
        assert fact in text
    picture = cv2.imread(str(tmp_path / "a.png"))
    assert (picture.shape[1], picture[100, 100].tolist()) == (512, [0, 0, 255])
    result = command("preview", "Pong", "env.size=16", cwd=tmp_path)
    assert "an image of 16x16x1" in result.stdout
    assert (tmp_path / "preview.png").exists()
