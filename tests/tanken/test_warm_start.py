"""Exploring without the game's reward, and then starting a new run from what was learned."""

import shutil

import pytest
import torch
from helpers import check_counter_rows, saved, stored, tiny

from configs.errors import BadInput
from tanken.training import launch

SHARED = {"env__reward": "raw", "replay__capacity": 120}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Its replay has evicted half of a rollout."""
    run = tmp_path_factory.mktemp("explored") / "seed-3"
    launch.train(tiny("explore-small", frames=160, explorer__game_reward=0, **SHARED), run)
    return run


def test_a_new_run_has_the_world_model_and_new_actors_and_resumes_without_its_source(source, tmp_path):
    shutil.copytree(source, tmp_path / "seed-3")
    changes = {"init_from": str(tmp_path / "seed-{seed}"), "seed": 3, "game": "toys:Short-v0"}
    launch.train(tiny("dreamer-small", frames=1, **SHARED | changes), run := tmp_path / "run")
    theirs, ours = (saved(folder, "learner")["learner"] for folder in (source, run))
    for name in ours:
        if name.startswith(("world.", "policy.rssm.")):
            assert torch.equal(ours[name], theirs[name]), name
    assert not ours["policy.actor.network.task.2.weight"].any()
    assert theirs["policy.actor.network.task.2.weight"].any()
    assert len(stored(run)[0]) == 2
    shutil.rmtree(tmp_path / "seed-3")
    assert launch.resume(run, {"frames": 80})["updates"]


def test_the_replay_stands_in_for_the_prefill_and_counts_no_frames(source, tmp_path):
    changes = {"init_from": str(source), "init_replay": True, "replay__capacity": 4000}
    status = launch.train(tiny("explore-small", frames=32, **SHARED | changes), tmp_path)
    (theirs, _), (ours, rows) = stored(source), stored(tmp_path)
    assert (len(theirs), ours[:14]) == (15, theirs[1:])
    assert {chunk.worker for chunk in ours[14:]} == {1}
    assert (status["frames"], status["updates"]) == (44, 2)
    check_counter_rows(rows)


def test_a_reward_head_with_other_bins_starts_anew(source, tmp_path):
    launch.train(tiny("dreamer-small", frames=1, init_from=str(source), env__reward="tanh"), tmp_path)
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
