"""Run folders that released versions wrote must open, whole, for ever. tests/released/write.py makes the archives."""

import json
import tarfile

import pytest
import torch
from helpers import TESTS, lines, outputs, saved, stored

import tanken
from configs import migrations
from configs.load import flatten, load, read_toml

ARCHIVES = sorted((TESTS / "released").glob("*.tar.xz"))


def members(archive, suffix):
    with tarfile.open(archive) as files:
        return [(archive, name.removesuffix(suffix)) for name in files.getnames() if name.endswith(suffix)]


def each(suffix):
    found = [(archive, name) for archive in ARCHIVES for archive, name in members(archive, suffix) if "/" not in name]
    return pytest.mark.parametrize("run", found, ids=lambda run: f"{run[0].name[:-7]}-{run[1]}", indirect=True)


@pytest.fixture
def run(request, tmp_path, monkeypatch):
    archive, name = request.param
    monkeypatch.syspath_prepend(TESTS.parent / "examples")
    with tarfile.open(archive) as files:
        files.extractall(tmp_path, filter="data")
    return tmp_path / name


@each("/run.json")
def test_a_released_run_is_read_evaluated_and_resumed(run):
    (row,) = tanken.results(run)
    evaluated = [episode for episode in lines(run / "episodes.jsonl") if episode["policy"] == "task"]
    assert (row["state"], row["task"].removesuffix(", sticky=0")) == ("finished", "Pong, max_episode_frames=200")
    assert "(" not in row["method"]  # no change is made up
    assert row["task_score"] == pytest.approx(sum(episode["score"] for episode in evaluated) / len(evaluated))
    assert tanken.evaluate(run, episodes=1)["frames"] == row["frames"]

    before, logged = saved(run, "learner")["learner"], lines(run / "metrics.jsonl")
    chunks = stored(run)[0] if (run / "replay").exists() else None
    rates = [entry.name for entry in load(run / "config.toml").entries() if entry.name.endswith("lr")]
    status = tanken.resume(run, frames=1000, **dict.fromkeys(rates, 1e-12))
    assert status["updates"] > before["_extra_state"]
    after = saved(run, "learner")["learner"]
    assert after.keys() == before.keys()
    for key in (key for key in before if key.startswith(("policy.", "world.", "actor_critic.critic."))):
        torch.testing.assert_close(after[key], before[key], atol=1e-4, rtol=1e-3)
    for key in (key for key in before if key.startswith("optimizer") and key.endswith(":steps")):
        assert after[key] == status["updates"]
    assert lines(run / "metrics.jsonl")[: len(logged)] == logged
    assert chunks is None or stored(run)[0][: len(chunks)] == chunks
    assert json.loads((run / "run.json").read_text())["format"] == migrations.FORMAT
    assert f"lr=1e-12 from {round(row['frames'], -1)}" in tanken.results(run)[0]["method"]


@each(".json")
def test_a_released_run_acts_and_learns_as_it_did(run):
    found, expected = outputs(run), json.loads(run.with_suffix(".json").read_text())
    for name, value in expected.items():
        assert found[name] == pytest.approx(value, rel=1e-3, abs=1e-6), name


@each("/run.json")
def test_no_setting_of_a_released_run_comes_from_todays_defaults(run):
    named = migrations.upgrade_settings(flatten(read_toml(run / "config.toml")))
    assert flatten(load(run / "config.toml").model_dump()) == named


@pytest.mark.parametrize("run", [(ARCHIVES[0], "explore")], indirect=True)
def test_a_setting_that_a_stored_run_lacks_has_its_former_value(run, monkeypatch):
    monkeypatch.setitem(migrations.FORMER_VALUES["dreamer"], "explorer.entropy", 0.5)
    tanken.resume(run, frames=700)
    assert read_toml(run / "config.toml")["explorer"]["entropy"] == 0.5
    tanken.resume(run, frames=800)
