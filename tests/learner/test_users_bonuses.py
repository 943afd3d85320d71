import numpy as np
import pytest
import torch
from helpers import TESTS, lines, saved, stored, tiny
from updates import learner_and_batch

import tanken
from actors.envs.task import find_task
from learner.bonuses.checking import check_latent_bonus
from learner.fast.device import Hardware
from tanken.algorithms import make_learner
from tanken.training import launch


@pytest.fixture(autouse=True)
def _examples(monkeypatch):
    monkeypatch.syspath_prepend(TESTS.parent / "examples")


class Plain(tanken.LatentBonus):
    def reward(self, steps):
        return steps.after.mean(-1)

    def loss(self, steps, kl):
        return 0 * kl


class ReadsAValue(Plain):
    def reward(self, steps):
        return steps.after.mean(-1) / max(1, steps.after.max().item())


class MakesAHostTensor(Plain):
    def reward(self, steps):
        return steps.after.mean(-1) + torch.rand(len(steps.after))


class Counts(Plain):
    calls = 0

    def loss(self, steps, kl):
        self.calls += 1
        return 0 * kl


class Averages(Plain):
    def reward(self, steps):
        return steps.after.mean()


class Brightness(tanken.FrameBonus):
    def observe(self, frames):
        return torch.full(frames.first.shape, 0.25)


class Age(tanken.EpisodicBonus):
    def initial(self):
        return torch.zeros(())

    def step(self, state, frames):
        return state, state + 1


class Forgets(Age):
    def step(self, state, frames):
        return state, state.sum()


def test_the_example_is_trained_logged_and_checkpointed_with_its_own_settings(tmp_path, capsys):
    launch.train(tiny(frames=100, bonus__kind="my_bonus:Surprise", bonus__units=7), tmp_path)
    before = saved(tmp_path, "learner")["learner"]["bonus.networks.surprise.model.0.weight"]
    launch.resume(tmp_path, {"frames": 200})
    after = saved(tmp_path, "learner")["learner"]["bonus.networks.surprise.model.0.weight"]
    assert len(after) == 7
    assert 0 < (after - before).abs().max() < 1e-2
    assert lines(tmp_path / "metrics.jsonl")[-1].keys() >= {"bonus/surprise", "bonus/surprise_loss"}


def test_a_bonus_that_counts_in_python_sees_no_trial_update():
    learner, batch = learner_and_batch(bonus__kind=f"{__name__}:Counts")
    learner.update(batch)
    assert learner.bonus.networks["counts"].calls == 1


def test_a_bonus_that_was_edited_does_not_resume(tmp_path, monkeypatch):
    launch.train(tiny(frames=20, bonus__kind="my_bonus:Surprise"), tmp_path)
    monkeypatch.setattr("my_bonus.Surprise.__init__.__defaults__", (5,))
    with pytest.raises(tanken.BadInput, match="does not fit the networks: size mismatch"):
        launch.resume(tmp_path, {"frames": 200})


def test_a_frame_bonus_is_added_to_the_stored_rewards(tmp_path):
    kind = f"{__name__}:Brightness"
    launch.train(tiny("rainbow", game="toys:Maze-v0", frames=40, bonus__kind=kind, bonus__scale=2), tmp_path)
    assert (stored(tmp_path)[1]["reward"] == 0.5).all()


def test_the_same_bonuses_serve_rainbow_and_dreamer(tmp_path):
    changes = {"game": "toys:Maze-v0", "frames": 120, "bonus__kind": f"0.01 * {__name__}:Age + {__name__}:Brightness"}
    launch.train(tiny("rainbow", **changes), tmp_path / "rainbow")
    rows = stored(tmp_path / "rainbow")[1]
    ages = np.concatenate([np.arange(rows.size // 2).reshape(-1, 8).T % 23] * 2, 1)  # two environments, of 22 steps
    np.testing.assert_allclose(rows["reward"][:, [*range(0, 16, 2), *range(1, 16, 2)]], 0.01 * ages + 0.25, rtol=1e-5)

    launch.train(tiny("explore-small", **changes), run := tmp_path / "dreamer")
    notes = np.asarray(saved(run, "channel")["channel"]["notes"])[: rows.size]
    np.testing.assert_allclose(0.01 * notes[:, 1] + notes[:, 2], rows["reward"].T.ravel(), rtol=1e-5)
    assert not stored(run)[1]["reward"].any()  # the task policy never sees a bonus
    assert lines(run / "metrics.jsonl")[-1]["bonus/brightness"] == 0.25
    assert (tiny(**changes).bonus.scale, tiny(**changes).bins("tanh")) == (0.02, tiny().bins("tanh"))
    assert launch.resume(run, {"frames": 160})["frames"] >= 160


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bonus__kind": "no_module:Surprise"}, "No module named"),
        ({"bonus__kind": "my_bonus:Suprise"}, "no attribute 'Suprise'"),
        ({"bonus__kind": "torch.nn:ReLU"}, "subclass of tanken.LatentBonus or tanken.FrameBonus"),
        ({"bonus__kind": f"{__name__}:Forgets"}, "step was given states of the shape"),
        ({"bonus__kind": "rnd * my_bonus:Surprise", "bonus__prior": 3}, "no setting 'bonus.prior'"),
        ({"bonus__kind": "rnd", "explorer__centre_bonus": True}, "always centred"),
        ({"bonus__kind": "rnd", "game": "CartPole-v1"}, "needs an image"),
        ({"bonus__kind": "my_bonus:Surprise", "bonus__unit": 3}, "Did you mean bonus.units"),
        ({"bonus__kind": "my_bonus:Surprise", "bonus__units": 0.5}, "bonus.units=0.5 is refused"),
        ({"bonus__kind": f"{__name__}:Averages"}, "one number for each"),
    ],
)
def test_a_faulty_bonus_is_refused(changes, message):
    with pytest.raises(tanken.BadInput, match=message):
        make_learner(settings := tiny(**changes), find_task(settings))


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (ReadsAValue, "reads a tensor's value"),
        (MakesAHostTensor, "without the device"),
        (Counts, "assigns to self.calls"),
    ],
)
def test_a_bonus_that_cannot_be_captured_is_told_why(kind, reason, caplog):
    hardware, size = Hardware(torch.device("cpu"), torch.float32, captures=False), tiny().model
    check_latent_bonus(kind(size, 3), hardware)
    assert reason in caplog.text
    hardware = hardware._replace(captures=True)  # as on a GPU
    check_latent_bonus(Plain(size, 3), hardware)
    with pytest.raises(tanken.BadInput, match=f"{reason}.*capture=false"):
        check_latent_bonus(kind(size, 3), hardware)
