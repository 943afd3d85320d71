"""Whole runs in the serial mode, on a real Redis."""

import errno
import json
import os
import shutil
import threading

import pytest
import torch
from helpers import check_every_step_once, flip_a_bit, lines, saved, scores, stored, tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from actors.envs.task import find_task
from configs.errors import BadInput, RunFailed
from configs.load import load
from learner import checkpoint
from learner.base import Learner
from replay.store import connect
from tanken.algorithms import make_learner
from tanken.evaluation.agent import Agent
from tanken.folder import RunFolder
from tanken.training import checkpoints, launch
from tanken.training.broadcast import Broadcast
from tanken.training.display import describe
from tanken.training.run import Timer


@pytest.fixture
def run(tmp_path):
    return tmp_path / "a run é"


def weights(run):
    return {name: value for name, value in saved(run, "learner")["learner"].items() if torch.is_tensor(value)}


def plotted(run, tag):
    events = EventAccumulator(str(run / "tensorboard"))
    events.Reload()
    return events.Scalars(tag)


@pytest.mark.parametrize("preset", ["explore", "a3c-variance", "rainbow-noisy"])
def test_the_same_seed_gives_the_same_weights(tmp_path, preset):
    for name, changes in {"a": {}, "b": {"eval__episodes": 2, "eval__every": 50}, "c": {"seed": 1}}.items():
        launch.train(tiny(preset, frames=200, **changes), tmp_path / name)
    a, b, c = (weights(tmp_path / name) for name in "abc")
    torch.testing.assert_close(a, b, atol=0, rtol=0)
    assert sum(not torch.equal(a[name], c[name]) for name in a) > len(a) / 2


def test_a_run_on_atari_logs_what_users_watch(run):
    changes = {"game": "MontezumaRevenge", "env__noisy_action": True, "env__max_episode_frames": 300}
    status = launch.train(tiny(frames=1500, eval__episodes=2, eval__every=700, log_seconds=0.01, **changes), run)
    assert status["state"] == RunFolder(run).status()["state"] == "finished"
    assert 1500 <= status["frames"] < 1500 + 16 * 4 + 60

    rows, episodes = lines(run / "metrics.jsonl"), lines(run / "episodes.jsonl")
    assert (rows[-1]["frames"], rows[-1]["updates"]) == (status["frames"], status["updates"])
    assert rows[-1]["updates"] == (rows[-1]["steps"] - 32) // 16
    assert all(episode.keys() >= {"frames", "score", "length", "policy"} for episode in episodes)
    assert len(scores(run, "explore")) == 4
    assert [e["frames"] // 700 for e in episodes if e["policy"] == "task"] == [1, 1, 2, 2, 2, 2]
    assert episodes[-1]["frames"] == status["frames"]
    for tag in (
        "loss/image",
        "bonus/capped_kl",
        "bonus/obs_novelty",
        "workers/policy_lag",
        "explore/noisy_share",
        "task/score",
    ):
        assert plotted(run, tag)
    assert plotted(run, "explore/rooms")[-1].value == 1
    assert plotted(run, "explore/noisy_chance")[-1].value == pytest.approx(1 / 19)


@pytest.mark.parametrize("game", ["toys:Short-v0", "toys:Endless-v0"])
def test_short_and_endless_episodes_train_without_a_prefill(run, game):
    status = launch.train(tiny(game=game, frames=300, replay__prefill=0, train__length=20, env__reward="raw"), run)
    assert status["updates"] == status["frames"] // 16
    check_every_step_once(run)


def test_three_resumes_keep_contents_counters_optimisers_and_the_ratio(run, tmp_path):
    launch.train(tiny(frames=150, env__reward="raw"), run)
    for frames in (300, 450, 600):
        before = stored(run)[0]
        run = run.rename(tmp_path / f"moved-{frames}")
        status = launch.resume(run, {"frames": frames})
        assert stored(run)[0][: len(before)] == before
        assert check_every_step_once(run).size == status["replay_steps"]
        assert status["updates"] == (status["frames"] - 32) // 16
        assert {int(value) for name, value in weights(run).items() if name.endswith(":steps")} == {status["updates"]}
    assert len(checkpoints.kept(RunFolder(run))) == 2
    assert launch.resume(run, {})["frames"] == status["frames"]


@pytest.mark.parametrize(("preset", "changes"), [("a3c", {}), ("rainbow", {"bonus__kind": "cts", "bonus__size": 4})])
def test_the_other_algorithms_resume(run, preset, changes):
    first = launch.train(tiny(preset, frames=150, **changes), run)
    second = launch.resume(run, {"frames": 300})
    assert second["updates"] > first["updates"] > 0
    if changes:
        assert saved(run, "learner")["learner"]["bonus.0._extra_state"]["seen"] == second["replay_steps"]


def test_an_override_on_resume_is_applied_or_refused(run):
    launch.train(tiny(frames=100), run)
    config, before = (run / "config.toml").read_text(), weights(run)
    with pytest.raises(BadInput, match=r"gamma cannot change from 0\.99 to 0\.5"):
        launch.resume(run, {"gamma": 0.5, "frames": 200})
    assert (run / "config.toml").read_text() == config
    (run / "config.toml").write_text(config.replace("gamma = 0.99", "gamma = 0.5"))
    with pytest.raises(BadInput, match="gamma cannot change"):
        launch.resume(run, {"frames": 200})
    (run / "config.toml").write_text(config)

    launch.resume(run, {"frames": 200, "train.actor_lr": 1e-12})
    moved = {name: (value - before[name]).abs().max() for name, value in weights(run).items()}
    assert moved["policy.actor.network.task.0.bias"] < 1e-8 < moved["actor_critic.critic.network.task.0.bias"]
    assert load(run / "config.toml").train.actor_lr == 1e-12


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 9000), lambda path: flip_a_bit(path, -20_000)])
def test_resume_falls_back_past_damage_says_so_and_counts_no_frame_twice(run, damage, capsys):
    first = launch.train(tiny(frames=150, env__reward="raw", log_seconds=0.01), run)
    launch.resume(run, {"frames": 400})
    damage(max((run / "checkpoints").iterdir()))
    status = launch.resume(run, {"frames": 300})
    assert "Falling back" in (output := capsys.readouterr().out)
    assert f"Resuming from {first['frames']} steps" in output
    check_every_step_once(run)
    for frames in (
        [row["frames"] for row in lines(run / "metrics.jsonl")],
        [row["frames"] for row in lines(run / "episodes.jsonl")],
        [event.step for event in plotted(run, "replay/steps")],
    ):
        assert frames == sorted(frames)
        assert frames[-1] <= status["frames"] < 400


def test_resume_drops_a_damaged_chunk_says_so_and_loses_no_update(run, capsys):
    first = launch.train(tiny(frames=150), run)
    flip_a_bit(next((run / "replay").iterdir()), 500)
    second = launch.resume(run, {"frames": 300})
    assert f"Dropped 1 of the replay's {first['replay_steps'] // 8} chunks" in (output := capsys.readouterr().out)
    assert f"Resuming from {first['frames']} steps" in output
    assert second["updates"] == (second["frames"] - 32) // 16
    shutil.rmtree(run / "replay")
    assert launch.resume(run, {"frames": 400})["updates"] > second["updates"]


def test_any_flipped_bit_of_a_checkpoint_is_noticed(tmp_path):
    tensors = {"half": torch.randn(2, 3).bfloat16(), "flag": torch.tensor(True), "none": torch.zeros(0, 2)}
    checkpoint.Snapshot({"part": tensors, "frames": 1234}).write(path := tmp_path / "whole.safetensors")
    torch.testing.assert_close(checkpoint.load(path)["part"], tensors)
    for at in range(path.stat().st_size):
        flip_a_bit(copy := shutil.copy(path, tmp_path / "copy.safetensors"), at)
        with pytest.raises(ValueError):
            checkpoint.load(copy)


def test_without_a_whole_checkpoint_resume_touches_nothing(run, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    launch.train(tiny(frames=100), run)
    for path in checkpoints.kept(RunFolder(run)):
        torch.save(Trap(), path)
    files = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    with pytest.raises(BadInput, match="no whole checkpoint"):
        launch.resume(run, {"frames": 200})
    assert files == {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    assert not (tmp_path / "sprung").exists()


def test_a_failed_save_leaves_the_last_checkpoint(run, monkeypatch):
    def fail(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    first = launch.train(tiny(frames=100), run)
    monkeypatch.setattr(checkpoint, "_sync", fail)
    with pytest.raises(RunFailed, match=r"No space left.*tanken resume"):
        launch.resume(run, {"frames": 200})
    assert len(list((run / "checkpoints").iterdir())) == 2
    assert saved(run, "progress")["progress"]["frames"] == first["frames"]
    assert RunFolder(run).status()["state"] == "failed"


def test_training_goes_on_while_a_checkpoint_is_written_and_leaves_it_as_it_was(run, monkeypatch):
    """The first timed checkpoint's disk is stalled until two more updates are done."""
    sync, update, release = checkpoint._sync, Learner.update, threading.Event()
    stalled_at, states = [], {}

    def stall(path):
        if states and not release.is_set():
            stalled_at.append(len(states))
            assert release.wait(100)
        sync(path)

    def remember(learner, batch):
        update(learner, batch)
        states[learner.updates] = learner.policy.export(0).values
        if stalled_at and learner.updates >= stalled_at[0] + 2:
            release.set()

    def once_after_an_update(timer):
        if timer.chore.__name__ == "begin_checkpoint" and len(states) == 1 and timer.seconds:
            timer.seconds = 0
            timer.chore()

    monkeypatch.setattr(checkpoint, "_sync", stall)
    monkeypatch.setattr(Learner, "update", remember)
    monkeypatch.setattr(Timer, "tick", once_after_an_update)
    launch.train(tiny(frames=400), run)
    agent = Agent(run, checkpoint=checkpoints.kept(RunFolder(run))[0].name)
    assert release.is_set()
    assert agent.policy.version == 1
    assert (agent.policy.export(0).values == states[1]).all()


@pytest.mark.parametrize(("every", "versions"), [(2, [0, 0, 2, 2, 4]), (50, [0] * 52 + [50] * 50 + [100])])
def test_a_broadcast_is_of_one_update_and_at_most_a_few_late(every, versions):
    learner = make_learner(settings := tiny(), find_task(settings))
    broadcast, first = Broadcast(learner, every), next(iter(learner.policy.state_dict().values()))
    for learner.updates, version in enumerate(versions):
        first.fill_(learner.updates)
        broadcast.after_update()
        assert broadcast.newest().version == broadcast.newest().values[0] == version


def test_the_time_left_is_the_slower_sides(run, monkeypatch):
    """While the workers fill their slack, frames come far faster than the learner will allow."""
    seen = []
    monkeypatch.setattr(RunFolder, "write_status", lambda _, status: seen.append(status))
    launch.train(tiny(frames=200, chunk=32, replay__steps_per_update=4, log_seconds=1e-6), run)
    learning = [status for status in seen if status["state"] == "running" and status["seconds_left"]]
    assert len(learning) > 10
    for status in learning:
        assert status["seconds_left"] * status["updates_per_second"] >= (200 - 32) / 4 - status["updates"] - 1e-6


def test_a_run_that_is_killed_before_its_first_timed_checkpoint_starts_again(run, tmp_path, monkeypatch):
    def copy_as_it_is(learner, batch):
        if learner.updates == 5:
            shutil.copytree(run, tmp_path / "killed", ignore=shutil.ignore_patterns(".*"))
        return update(learner, batch)

    update = Learner.update
    monkeypatch.setattr(Learner, "update", copy_as_it_is)
    launch.train(tiny(frames=150, log_seconds=1e-6, env__reward="raw"), run)
    run = tmp_path / "killed"
    assert lines(run / "metrics.jsonl")[-1]["frames"] > 50
    assert launch.resume(run, {"frames": 20})["frames"] == lines(run / "metrics.jsonl")[-1]["frames"] < 50
    check_every_step_once(run)


def test_old_replay_files_go_once_no_checkpoint_needs_them(run):
    launch.train(tiny(frames=400, replay__capacity=64, replay__steps_per_update=200, checkpoint__seconds=1e-6), run)
    assert len(list((run / "replay").iterdir())) <= 5
    assert stored(run)[1].size == 64


def test_a_run_never_overwrites_and_is_never_shared(run, tmp_path):
    launch.train(tiny(frames=50), run)
    with pytest.raises(BadInput, match="holds a run"):
        launch.train(tiny(), run)
    with pytest.raises(BadInput, match="not an empty folder"):
        launch.train(tiny(), tmp_path)
    with RunFolder(run).locked(), pytest.raises(BadInput, match="Another process"):
        launch.resume(run, {})
    assert RunFolder(shutil.copytree(run, tmp_path / "copy")).name != RunFolder(run).name


def test_a_later_format_is_refused(run):
    launch.train(tiny(frames=50), run)
    (run / "run.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(BadInput, match="Upgrade tanken"):
        launch.resume(run, {})


def test_a_retry_goes_on_and_another_run_is_refused(run):
    launch.train(tiny(frames=100), run, may_resume=True)
    assert launch.train(tiny(frames=200, envs_per_worker=3), run, may_resume=True)["frames"] >= 200
    launch.train(tiny(frames=100), run, may_resume=True)
    assert load(run / "config.toml") == tiny(frames=100)
    with pytest.raises(BadInput, match="seed cannot change"):
        launch.train(tiny(seed=5), run, may_resume=True)


def test_the_users_redis_is_used_and_left_clean(run, server):
    launch.train(tiny(frames=100), run, redis=server.url)
    client = connect(server.url)
    assert client.info("commandstats")["cmdstat_hmget"]["calls"] > 5
    assert client.keys() == []
    assert not any(server.password.encode() in path.read_bytes() for path in run.rglob("*") if path.is_file())


def test_what_the_model_sees_reaches_tensorboard_and_a_collapse_reaches_the_status(tmp_path, monkeypatch):
    monkeypatch.setattr("learner.dreamer.diagnosis.SETTLING_UPDATES", 1)
    monkeypatch.setattr("learner.dreamer.diagnosis.LEAST_ENTROPY", 2)
    launch.train(tiny("dreamer-small", frames=100), tmp_path)
    pictures = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Images("model/observed_reconstructed_predicted")
    assert (pictures[-1].height, pictures[-1].width) == (2 * 3 * 64, 5 * 64)
    assert "the task policy's entropy has collapsed" in describe(RunFolder(tmp_path).status())["warning"]
