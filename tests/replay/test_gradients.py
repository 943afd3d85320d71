from collections import deque

import pytest
from helpers import tiny

from actors.envs.task import find_task
from configs.a3c import A3CTrainSettings
from replay.gradients import GradientQueue
from replay.record import Rollout, RolloutStats
from tanken.algorithms import make_learner
from tanken.training.broadcast import Broadcast


def rollout(worker, number, version):
    return Rollout(worker, number, RolloutStats(version=version), f"{worker}.{number}")


def has_room(queue, busy, workers):
    queue.note_pool(busy, workers)
    return queue.has_room()


def drain(queue):
    return [member for _ in iter(queue.ready, False) for member in queue.batch().members]


def test_a_gradient_is_applied_once_or_dropped_and_counted():
    queue = GradientQueue(A3CTrainSettings(max_staleness=2))
    assert len(queue.take_in([rollout(0, 0, 0), rollout(1, 0, 0), rollout(0, 0, 0)])) == 2
    assert drain(queue) == ["0.0", "1.0"]
    assert len(queue.take_in([rollout(1, 0, 0), rollout(0, 1, 2), rollout(2, 0, 0), rollout(1, 1, 1)])) == 3
    assert drain(queue) == ["0.1", "1.1"]
    assert queue.metrics() == {"gradients/staleness": 0.75, "gradients/staleness_max": 2, "gradients/dropped": 1}


def test_each_update_lets_one_worker_go():
    queue = GradientQueue(A3CTrainSettings())
    queue.take_in([rollout(worker, 0, 0) for worker in range(3)])
    assert not has_room(queue, busy=1, workers=4)
    queue.batch()
    assert has_room(queue, busy=1, workers=4)
    assert not has_room(queue, busy=2, workers=4)
    assert queue.state_dict() == {"applied": 1, "dropped": 2}


@pytest.mark.parametrize(
    ("merge", "workers", "live", "group"), [(True, 15, 15, 1), (True, 64, 64, 8), (True, 64, 17, 2), (False, 64, 64, 1)]
)
def test_an_update_merges_an_eighth_of_the_live_workers_and_none_is_left_over(merge, workers, live, group):
    queue, playing, batches = GradientQueue(A3CTrainSettings(merge=merge)), deque(), []
    rounds = deque(range(1000))
    while rounds or playing or queue.ready():
        if playing:
            queue.take_in([playing.popleft()])
        queue.note_pool(len(playing), workers)
        if queue.ready():
            batches.append(queue.batch())
        while has_room(queue, len(playing), workers) and len(playing) < live and rounds:
            playing.append(rollout(0, rounds.popleft(), queue.updates))
        assert len(playing) == live or not rounds  # no worker waits for a group to fill

    assert [member for batch in batches for member in batch.members] == [f"0.{n}" for n in range(1000)]
    usual = batches[len(batches) // 3]
    assert len(usual.members) == group
    assert usual.staleness == pytest.approx((live - 1) / group)


@pytest.mark.parametrize(
    ("preset", "changes", "interval"),
    [
        ("a3c", {"workers": 64}, 1),
        ("a3c", {"workers": 32, "publish_every": 8, "train__max_staleness": 6}, 3),
        ("a3c", {"workers": 1, "publish_every": 100}, 2),
    ],
)
def test_new_weights_come_before_every_gradient_is_too_stale(preset, changes, interval):
    settings = tiny(preset, **changes)
    learner, queue = make_learner(settings, find_task(settings)), GradientQueue(settings.train)
    broadcast, versions = Broadcast(learner, settings.publish_interval), []
    for number in range(48):
        assert has_room(queue, 0, settings.workers)
        versions.append(broadcast.newest().version)
        queue.take_in([rollout(0, number, versions[-1])])
        assert queue.ready()
        queue.batch()
        learner.updates += 1
    assert sorted(set(versions)) == list(range(0, 48, interval))
