"""Exploring without the game's reward, and then starting a new run from what was learned."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import check_counter_rows, lines, saved, stored, tiny

from configs.errors import BadInput
from configs.study import Study, Trial
from tanken.studies.launch import carry_out
from tanken.training import launch

SHARED = {"env__reward": "raw", "replay__capacity": 120, "model__backgrounds": 8, "model__mixture": 4}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Its replay has evicted half of a rollout."""
    run = tmp_path_factory.mktemp("explored") / "seed-3"
    launch.train(tiny("explore-small", frames=160, explorer__game_reward=0, **SHARED), run)
    return run


def test_a_new_run_has_the_world_model_and_new_actors_and_resumes_without_its_source(source, tmp_path):
    copy = shutil.copytree(source, tmp_path / "toys-Short-v0/seed-3")
    changes = {"init_from": str(tmp_path / "{game}/seed-{seed}"), "seed": 3, "game": "toys:Short-v0"}
    launch.train(tiny("dreamer-small", frames=1, **SHARED | changes), run := tmp_path / "run")
    theirs, ours = (saved(folder, "learner")["learner"] for folder in (source, run))
    for name in ours:
        if name.startswith(("world.", "policy.rssm.")):
            assert torch.equal(ours[name], theirs[name]), name
    assert not ours["policy.actor.network.task.2.weight"].any()
    assert theirs["policy.actor.network.task.2.weight"].any()
    assert len(stored(run)[0]) == 2
    assert lines(run / "provenance.jsonl")[0]["init_from"]["checkpoint"] == max(source.glob("checkpoints/*")).name
    shutil.rmtree(copy)
    assert launch.resume(run, {"frames": 80})["updates"]


def test_the_replay_stands_in_for_the_prefill_and_counts_no_frames(source, tmp_path, caplog):
    changes = {"init_from": str(source), "init_replay": True, "replay__capacity": 4000}
    status = launch.train(tiny("explore-small", frames=32, **SHARED | changes), tmp_path)
    (theirs, _), (ours, rows) = stored(source), stored(tmp_path)
    assert (len(theirs), ours[:14]) == (15, theirs[1:])
    assert {chunk.worker for chunk in ours[14:]} == {1}
    assert (status["frames"], status["updates"]) == (44, 2)
    assert "learns nothing" not in caplog.text
    check_counter_rows(rows)


def test_a_reward_head_with_other_bins_starts_anew(source, tmp_path):
    launch.train(tiny("dreamer-small", frames=1, init_from=str(source), **SHARED | {"env__reward": "tanh"}), tmp_path)
    assert not saved(tmp_path, "learner")["learner"]["world.heads.reward.2.weight"].any()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"init_from": "nowhere"}, "not a run folder"),
        ({"model__unimix": 0.1}, "is for model.unimix=0.01, and this run has 0.1"),
        ({"game": "toys:Cue-v0"}, "other observations or actions"),
        ({"game": "toys:Short-v0", "init_replay": True}, "replay of .* is for game=toys:Counter-v0"),
    ],
)
def test_a_source_that_does_not_fit_is_refused_before_a_folder_is_made(source, tmp_path, changes, message):
    with pytest.raises(BadInput, match=message):
        launch.train(tiny("dreamer-small", **SHARED | {"init_from": str(source)} | changes), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_source_that_was_killed_before_it_saved_an_update_is_refused(source, tmp_path, caplog):
    early = shutil.copytree(source, tmp_path / "early")
    max(early.glob("checkpoints/*")).unlink()
    (early / "status.json").write_text('{"state": "running"}')
    with pytest.raises(BadInput, match="has had no update"):
        launch.train(tiny("dreamer-small", init_from=str(early), **SHARED), tmp_path / "run")
    assert "has not finished" in caplog.text


def test_a_study_finds_every_seeds_source_before_it_starts(source, tmp_path):
    path = str(source.with_name("seed-{seed}"))
    trials = [Trial(Path(f"seed-{seed}"), tiny("dreamer-small", init_from=path, seed=seed)) for seed in (4, 3)]
    with pytest.raises(BadInput, match="seed-4, which is not a run folder"):
        carry_out(Study(methods={"a": {}}, games=["a"]), trials, tmp_path)
    assert not list(tmp_path.iterdir())
