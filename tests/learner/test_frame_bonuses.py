import copy
import itertools

import numpy as np
import pytest
import torch
from helpers import tiny
from updates import OnlyOnDevice, learner_and_batch

from actors.envs.environment import random_play
from actors.envs.task import find_task
from configs.errors import BadInput
from learner import checkpoint
from learner.bonuses.checking import check_frame_bonus
from learner.bonuses.frame import FrameBonus, Frames
from learner.bonuses.loading import make_bonuses
from learner.bonuses.observer import Observer, frame_contracts, one_pass
from learner.bonuses.pixelcnn import MaskedNetwork
from learner.fast import passes
from learner.fast.check import Disagreement
from learner.fast.passes import verify
from learner.fast.paths import restoring
from tanken.bench.operations import without_values

KINDS = "cts", "pixelcnn", "rnd", "icm"


def make(kind, size=8):
    settings = tiny("rainbow", bonus__kind=kind, bonus__size=size, bonus__lr=1e-2 if kind == "pixelcnn" else 1e-3)
    return make_bonuses(settings.bonus, frame_contracts(settings, find_task(settings)))[kind]


def frames(count=8):
    before, after = (
        torch.randint(256, (count, 4, 4, 1)).byte().repeat_interleave(4, 1).repeat_interleave(4, 2) for _ in "ab"
    )
    return Frames(before, torch.randint(4, (count,)), after, torch.zeros(count, dtype=torch.bool))


@pytest.mark.parametrize("kind", KINDS)
def test_the_bonus_falls_on_repeats_and_stays_high_on_new_frames(kind):
    bonus, seen = make(kind), frames()
    history = [bonus.observe(seen).mean() for _ in range(400)]
    late = np.mean(history[-50:])
    assert late < 0.2 * max(history[:200])
    assert bonus.observe(frames()).mean() > 3 * late


@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_holds_the_whole_model(kind, tmp_path):
    bonus, other, batch = make(kind), make(kind), frames()
    for _ in range(3):
        bonus.observe(batch)
    checkpoint.Snapshot({"bonus": bonus.state_dict()}).write(tmp_path / "state")
    other.load_state_dict(checkpoint.load(tmp_path / "state")["bonus"])
    for _ in range(2):
        assert torch.equal(bonus.observe(batch), other.observe(batch))


@pytest.mark.parametrize("kind", ["pixelcnn", "rnd", "icm", "e3b"])
def test_a_capturable_pass_exchanges_nothing_with_the_host_and_is_undone_whole(kind):
    bonus = make(kind)
    inputs = [field.unflatten(0, (4, 2)) for field in frames()]
    inputs += [torch.stack([bonus.initial()] * 2)] * 2 if kind == "e3b" else []
    assert bonus.capturable
    plain, before = one_pass(bonus), copy.deepcopy(bonus.state_dict())
    verify(plain, plain, bonus, *inputs)
    with pytest.raises(Disagreement):
        verify(lambda *tensors: [2 * x for x in plain(*tensors)], plain, bonus, *inputs)
    torch.testing.assert_close(bonus.state_dict(), before, atol=0, rtol=0)

    without_values(bonus)
    inputs = [tensor.to("meta") for tensor in inputs]
    with OnlyOnDevice():
        assert plain(*inputs)[0].numel() == 8


@pytest.mark.parametrize(("gain", "is_used"), [(1.01, True), (2, False)])
def test_a_graph_is_used_only_if_it_agrees(monkeypatch, caplog, gain, is_used):
    monkeypatch.setattr(torch.cuda, "Stream", lambda: None)
    monkeypatch.setattr(passes, "Graph", lambda plain, *_: lambda *inputs: [gain * x for x in plain(*inputs)])
    bonus, inputs = make("rnd"), [field.unflatten(0, (4, 2)) for field in frames()]
    with restoring(bonus):
        (expected,) = one_pass(bonus)(*inputs)
    (found,) = passes.CapturedPass(one_pass(bonus), bonus)(*inputs)
    torch.testing.assert_close(found, expected * (gain if is_used else 1))
    assert ("RND runs eagerly" in caplog.text) != is_used


def test_a_bonus_that_counts_in_python_may_not_call_itself_capturable():
    class Counting(FrameBonus):
        capturable, seen = True, 0

        def observe(self, frames):
            self.seen += 1
            return frames.first / self.seen

    with pytest.raises(BadInput, match=r"assigns to self\.seen"):
        check_frame_bonus(Counting((settings := tiny("rainbow")).bonus, find_task(settings)))


def test_rnds_target_is_frozen():
    bonus = make("rnd")
    before = {name: value.clone() for name, value in bonus.target.state_dict().items()}
    bonus.observe(frames())
    torch.testing.assert_close(bonus.target.state_dict(), before, atol=0, rtol=0)


def test_cts_is_normalised_and_its_gain_is_what_learning_adds():
    bonus = make("cts")
    bonus.observe(frames(50))
    frame = frames(1)
    levels = bonus.quantise(frame.after)[0]
    before = bonus.probabilities(levels)
    np.testing.assert_allclose(before.sum(1), 1, rtol=1e-6)
    reward, own = bonus.observe(frame), (np.arange(64), levels.flatten().numpy())
    gain = np.log(bonus.probabilities(levels)[own] / before[own]).sum()
    assert reward.item() == pytest.approx(np.expm1(min(gain, 25)) ** 0.5, rel=1e-4)


def test_cts_switches_to_the_context_that_predicts():
    bonus = make("cts", size=4)
    flat = torch.randint(256, (400, 1, 1, 1)).byte().expand(-1, 16, 16, 1)  # a pixel always equals its left neighbour
    bonus.observe(Frames(flat, None, flat, None))
    probabilities = bonus.probabilities(torch.full((4, 4), 5))[:, 5]
    assert probabilities[0] < 0.2
    assert (probabilities[1:4] > 0.9).all()


def test_pixelcnn_is_normalised_over_whole_images():
    bonus = make("pixelcnn")
    bonus.observe(frames())
    images = torch.tensor(list(itertools.product(range(8), repeat=4))).view(-1, 2, 2)
    assert bonus.log_probabilities(images).sum(1).exp().sum().item() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("kind", ["cts", "pixelcnn"])
def test_no_pixel_sees_itself_or_its_future(kind):
    cts, network = make("cts"), MaskedNetwork()
    cts.observe(frames(300))

    def predict(levels):
        return cts.probabilities(levels) if kind == "cts" else network(levels[None]).view(64, 8).detach().numpy()

    levels = torch.randint(8, (8, 8))
    for pixel in range(62):
        changed = levels.clone()
        changed.view(-1)[pixel:] = (changed.view(-1)[pixel:] + 3) % 8
        old, new = predict(levels), predict(changed)
        assert (old[: pixel + 1] == new[: pixel + 1]).all()
        assert (old != new).any()


def test_e3bs_bonus_is_the_elliptical_one():
    bonus, episode = make("e3b"), frames(10)
    features = bonus.features(episode.after).detach().double() / 8
    state = bonus.initial()[None]
    for t, own in enumerate(features):
        found, state = bonus.step(state, Frames(*(field[t : t + 1] for field in episode)))
        covariance = 0.1 * torch.eye(64) + features[:t].T @ features[:t]
        assert found.item() == pytest.approx(float(own @ covariance.inverse() @ own), rel=1e-3)


def test_an_episodic_bonus_falls_within_an_episode_across_rollouts_and_begins_anew_with_the_next():
    settings = tiny("rainbow", game="toys:Constant-v0", bonus__kind="e3b", bonus__size=8, bonus__lr=1e-12)
    task, memory = find_task(settings), {}
    observer = Observer(make_bonuses(settings.bonus, frame_contracts(settings, task)), None)
    rows = random_play(settings, task, 14)
    rows = np.stack([rows[[0, *range(12)]], rows[[0, *range(12)]]], 1)
    rows["first"][4, 1] = True
    found = np.concatenate([observer(rows[t : t + 4], memory, "cpu")["e3b"] for t in (0, 3, 6, 9)])
    ages = np.array([[0, 1, 2, 3, 4, 0, 1, 2, 3, 4, 0, 1], [0, 1, 2, 0, 1, 0, 1, 2, 3, 4, 0, 1]]).T
    np.testing.assert_allclose(found, (ages > 0) / (ages + 0.1), rtol=1e-2)


@pytest.mark.parametrize(("kind", "warnings"), [("e3b", 0), ("1000 * e3b", 1)])
def test_rainbow_warns_once_of_a_bonus_that_fills_the_clip(kind, warnings, caplog):
    learner, batch = learner_and_batch("rainbow", bonus__kind=kind, bonus__size=8)
    learner.update(batch)
    for _ in range(2):
        learner.relabel(batch.rows, {})
        learner.metrics()
    assert caplog.text.count("Lower bonus.scale") == warnings
