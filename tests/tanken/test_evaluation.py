import json

import imageio.v2 as imageio
import numpy as np
import pytest
import torch
import toys
from helpers import environment, flip_a_bit, overrides, saved, scores
from helpers import tanken as command

import tanken
from learner import checkpoint
from tanken import cli


def train(out, preset="explore", **changes):
    return tanken.train(preset, out, **overrides(preset, **{"frames": 100} | changes))


def test_eval_repeats_for_a_seed_without_ray_or_redis(tmp_path):
    train(run := tmp_path / "run")
    (tmp_path / "ray.py").write_text("raise SystemExit('Ray was imported')")
    env = environment(PATH="")
    env["PYTHONPATH"] += f":{tmp_path}"
    result = json.loads(command("eval", run, "--episodes", 5, "--seed", 3, "--json", env=env).stdout)
    assert len(result["scores"]) == 5
    assert result["interval"][0] <= result["mean"] == np.mean(result["scores"]) <= result["interval"][1]
    assert tanken.evaluate(run, 5, seed=3)["scores"] == result["scores"] != tanken.evaluate(run, 5, seed=4)["scores"]


def test_either_policy_and_any_kept_checkpoint(tmp_path):
    first = train(tmp_path, model__unimix=0, explorer__hold=0)
    state, path = saved(tmp_path), tanken.load(tmp_path).checkpoint
    for role, action in {"task": 3, "explore": 1}.items():
        for owner in ("policy", "actor_critic"):
            state["learner"][f"{owner}.actor.network.{role}.2.bias"] = 1e3 * (torch.arange(4) == action)
    checkpoint.Snapshot(state).write(path)
    last = tanken.resume(tmp_path, frames=200)
    assert [tanken.evaluate(tmp_path, 2, policy=policy)["mean"] for policy in ("task", "explore")] == [44, 22]
    assert tanken.evaluate(tmp_path, 1)["frames"] == last["frames"]
    assert tanken.evaluate(tmp_path, 1, checkpoint=first["frames"])["frames"] == first["frames"]
    with pytest.raises(tanken.BadInput, match=f"Those kept are at {first['frames']}, {last['frames']} frames"):
        tanken.load(tmp_path, checkpoint=5)

    agent = tanken.load(tmp_path)
    env = agent.environment()
    image, rewards, over = env.reset(seed=0)[0], [], False
    while not over:
        image, reward, over, _, _ = env.step(agent.act(image))
        rewards.append(reward)
    assert rewards == [4] * 11


@pytest.mark.parametrize(("preset", "panels"), [("explore", 4), ("a3c-variance", 4), ("rainbow", 1)])
def test_a_video_shows_the_episode_and_does_not_change_it(tmp_path, preset, panels):
    train(run := tmp_path / "run", preset)
    video = tmp_path / "-é video.mp4"
    assert tanken.evaluate(run, 3, policy="explore", video=video) == tanken.evaluate(run, 3, policy="explore")
    frames = imageio.mimread(video)
    assert (len(frames), frames[0].shape) == (12, (288, 256 * panels, 3))


def test_a_damaged_checkpoint_is_passed_over_unless_it_is_named(tmp_path, caplog):
    train(tmp_path, "a3c")
    agent = tanken.load(tmp_path)
    flip_a_bit(agent.checkpoint, agent.checkpoint.stat().st_size // 2)
    assert tanken.load(tmp_path).frames == 0
    assert "fails its checksum. Falling back" in caplog.text
    with pytest.raises(tanken.BadInput, match="is damaged"):
        tanken.load(tmp_path, checkpoint=agent.frames)


def test_an_environment_that_prints_and_changes_directory_disturbs_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    train("run", "rainbow", game="toys:Rude-v0", frames=10)
    tanken.evaluate("~/run", 1, video="~/home.mp4")
    result = command("eval", "run", "--episodes", 1, "--json", "--video", "here.mp4")
    assert json.loads(result.stdout)["scores"] == [3]
    assert all(f"from {source}" in result.stderr for source in ("Python", "a child", "C"))
    for video in ("home.mp4", "here.mp4"):
        brightness = [frame[100:, :200].mean() for frame in imageio.mimread(tmp_path / video)]
        assert brightness == pytest.approx([0, 60, 120, 180], abs=3)


def test_eval_samples_by_default_and_takes_the_mode_on_request(tmp_path):
    train(tmp_path)
    agents = tanken.load(tmp_path), tanken.load(tmp_path, mode=True)
    assert [agent.policy.evaluates_by_mode for agent in agents] == [False, True]
    assert tanken.evaluate(tmp_path, 8)["scores"] != tanken.evaluate(tmp_path, 8, mode=True)["scores"]


def test_many_runs_are_evaluated_under_other_settings(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for seed in range(2):
        train(f"scale=1/{seed}", "a3c", frames=10, seed=seed)
    found = tanken.evaluate_all("scale=1", episodes=3, env={"max_episode_frames": 2})
    assert [(row["task"], row["seed"], row["truncated"]) for row in found] == [
        ("toys:Counter-v0", seed, 3) for seed in range(2)
    ]
    assert found[1]["scores"] == tanken.evaluate("scale=1/1", 3, env={"max_episode_frames": 2})["scores"]

    capsys.readouterr()
    cli.app(["eval", "scale=1", "env.max_episode_frames=2", "--episodes", "3"], standalone_mode=False)
    *runs, _, _, method = capsys.readouterr().out.splitlines()
    assert [f": {row['mean']:.2f} (95%" in line for row, line in zip(found, runs, strict=True)] == [True, True]
    assert method.startswith("toys:Counter-v0 with env.max_episode_frames=2 |")
    assert f"| a3c | 2 seeds | 14 steps | {np.mean([row['mean'] for row in found]):.2f} (95%" in method

    for settings, message in [({"gamma": 0.5}, "Only env. settings"), ({"env": {"size": 32}}, "not those that")]:
        with pytest.raises(tanken.BadInput, match=message):
            tanken.evaluate_all("scale=1", **settings)
    with pytest.raises(tanken.BadInput, match="A video is of one run"):
        cli.app(["eval", "scale=1", "--video", "a.mp4"], standalone_mode=False)
    with pytest.raises(tanken.BadInput, match="a3c has no replay"):
        tanken.episodes("scale=1/0")


def test_stored_episodes_are_the_logged_ones_across_a_resume(tmp_path, caplog):
    settings = {"env__reward": "raw", "replay__prefill": 1000}
    train(tmp_path, "dreamer", **settings)
    tanken.resume(tmp_path, frames=160)
    episodes = list(tanken.episodes(tmp_path))
    assert sorted(episode["reward"].sum() for episode in episodes) == sorted(scores(tmp_path, "explore"))
    for episode in episodes:
        assert list(episode) == ["image", "action", "reward", "first", "terminal"]
        assert toys.stamps(episode)["step"].tolist() == list(range(12))
        assert episode["reward"][1:].tolist() == (episode["action"][1:] + 1).tolist()

    flip_a_bit(min((tmp_path / "replay").iterdir()), 40)
    assert len(list(tanken.episodes(tmp_path))) == len(episodes) - 1
    assert "1 chunks are damaged" in caplog.text
