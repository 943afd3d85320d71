"""What only a GPU can show. The most important comes first."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from updates import UPDATES, learner_and_batch, paths, tensors_of

from actors.policies.base import Steps
from configs.load import load
from learner.fast import compiler
from learner.fast.device import QUEUED_UPDATES, UpdateQueue
from learner.fast.graph import Graph
from learner.fast.paths import restoring
from tanken.bench.parts import Updater

pytestmark = pytest.mark.gpu


def check_the_samples(learner, batch):
    """Of a first step of the filter and of imagination. Rounding changes a few, and a broken sampler nearly all."""
    windows, samples = Steps(*(field.cuda() for field in Steps.of(batch.rows))), []
    filter_noise, dream_noise = (
        torch.rand(50, 16, 32).cuda(),
        torch.rand(2, 800, 1 + learner.world.rssm.size.draws).cuda(),
    )
    latent, path = torch.rand(2, 800, 1624).cuda().to(learner.accelerator.hardware.dtype), learner.accelerator.path
    for rewrites in (nullcontext(), path.rewrites.applied()):
        with rewrites, path.autocast():
            z = learner.world.observe(windows, filter_noise).z[0]
            with torch.no_grad():
                imagined, action = learner.actor_critic.imagine_step(learner.world.rssm, latent, dream_noise)
        samples.append([x.argmax(-1) for x in (z.reshape(-1, 32), imagined[..., :1024].reshape(-1, 32), action)])
    assert all((plain == compiled).float().mean() > 0.9 for plain, compiled in zip(*samples, strict=True))


def test_the_full_size_explorer_takes_the_compiled_graph_and_learns():
    updater = Updater(load("explore", {"device": "cuda"}))
    assert updater.learner.accelerator.path_name == "the compiled graph"
    check_the_samples(updater.learner, updater.batch)
    losses = []
    for _ in range(300):
        updater.learner.update(updater.batch)
        losses.append(updater.learner.metrics())
    assert losses[-1]["loss/image"] < 0.1 * losses[0]["loss/image"]
    assert np.isfinite(list(losses[-1].values())).all()
    assert losses[-1]["learner/skipped_steps"] == 0


def test_the_graph_draws_the_plain_paths_samples_and_new_ones_each_time():
    """The check at the start of a run cannot see this, since its noise leaves the sampler no choice."""
    learner, batch = learner_and_batch(device="cuda")
    learner.update(batch)
    assert learner.accelerator.path_name == "the compiled graph"

    def metrics(path, seed=None):
        with restoring(learner):
            torch.manual_seed(seed) if seed else None
            return {name: value.mean().item() for name, value in path(*tensors_of(learner, batch)).items()}

    expected = metrics(paths(learner, for_gpu=True)[0], seed=1)
    assert metrics(learner.accelerator.path, seed=1) == pytest.approx(expected, rel=0.02, abs=1e-4)
    assert metrics(learner.accelerator.path) != pytest.approx(expected, rel=0.02, abs=1e-4)


@pytest.mark.parametrize(("preset", "changes"), [own for own in UPDATES if own[0] not in ("demo", "explore-small")])
def test_the_captured_update_learns_and_counts_its_steps(preset, changes):
    rate = {
        "train__lr" if preset.startswith("rainbow") else "train__model_lr": 1e-2 if preset == "dreamer-v3" else 1e-3
    }
    learner, batch = learner_and_batch(preset, device="cuda", precision="auto", **changes | rate)
    losses = []
    for _ in range(200):
        learner.update(batch)
        losses.append(next(iter(learner.metrics().values())))
    assert learner.accelerator.path_name == "the compiled graph"
    assert np.mean(losses[-20:]) < np.mean(losses[:20])
    assert {int(value) for name, value in learner.state_dict().items() if name.endswith(":steps")} == {200}


@pytest.mark.parametrize("kind", ["pixelcnn", "rnd", "icm", "e3b"])
def test_a_frame_bonus_is_replayed_as_a_graph_and_gives_the_eager_rewards(kind):
    rewards = []
    for capture in (False, True):
        learner, batch = learner_and_batch("rainbow", device="cuda", capture=capture, bonus__kind=kind, bonus__size=8)
        memory = {}
        rewards.append([learner.bonus(batch.rows, memory, learner.device)[kind] for _ in range(3)])
    assert [type(each) for each in learner.bonus._passes[kind]._by_shape.values()] == [Graph]
    np.testing.assert_allclose(*rewards, rtol=0.05, atol=1e-3)


def test_without_a_compiler_the_update_is_still_a_graph(monkeypatch):
    def backend(graph, example):
        raise OSError("no C compiler")

    monkeypatch.setattr(compiler, "compile_block", lambda block: torch.compile(block, backend=backend))
    learner, batch = learner_and_batch(device="cuda", precision="auto")
    learner.update(batch)
    assert learner.accelerator.path_name == "the graph without the compiler"


@pytest.mark.parametrize("only_in_a_capture", [False, True])
def test_a_model_that_reads_a_value_on_the_host_trains_eagerly(monkeypatch, only_in_a_capture):
    monkeypatch.setattr(compiler, "compile_block", lambda block: block)
    learner, batch = learner_and_batch(device="cuda", precision="auto")

    def predict(latent, original=learner.world.predict):
        if torch.cuda.is_current_stream_capturing() or not only_in_a_capture:
            latent.sum().item()
        return original(latent)

    learner.world.predict = predict
    learner.update(batch)
    assert learner.accelerator.path_name == "the eager update"


def test_the_host_stays_a_few_updates_ahead_of_the_device():
    queue, ends = UpdateQueue(), []
    for _ in range(4 * QUEUED_UPDATES):
        torch.cuda._sleep(10**7)
        ends.append(torch.cuda.Event())
        ends[-1].record()
        queue.add()
        assert all(end.query() for end in ends[:-QUEUED_UPDATES])
