import pytest
from helpers import tiny

from actors.envs.task import find_task
from replay.gradients import GradientQueue
from replay.record import Rollout, RolloutStats
from tanken.algorithms import make_learner
from tanken.training.broadcast import Broadcast


def rollout(worker, number, version):
    return Rollout(worker, number, RolloutStats(version=version), f"{worker}.{number}")


def drain(queue):
    return [queue.batch() for _ in iter(queue.ready, False)]


def test_a_gradient_is_applied_once_or_dropped_and_counted():
    queue = GradientQueue(max_staleness=2)
    assert len(queue.take_in([rollout(0, 0, 0), rollout(1, 0, 0), rollout(0, 0, 0)])) == 2
    assert drain(queue) == ["0.0", "1.0"]
    assert len(queue.take_in([rollout(1, 0, 0), rollout(0, 1, 2), rollout(2, 0, 0), rollout(1, 1, 1)])) == 3
    assert drain(queue) == ["0.1", "1.1"]
    assert queue.metrics() == {"gradients/staleness": 0.75, "gradients/staleness_max": 2, "gradients/dropped": 1}


def test_each_update_lets_one_worker_go():
    queue = GradientQueue(max_staleness=0)
    queue.take_in([rollout(worker, 0, 0) for worker in range(3)])
    assert not queue.has_room(busy=1, workers=4)
    queue.batch()
    assert queue.has_room(busy=1, workers=4)
    assert not queue.has_room(busy=2, workers=4)
    assert queue.state_dict() == {"applied": 1, "dropped": 2}


@pytest.mark.parametrize(("workers", "copies"), [(1, 32), (7, 32), (64, 2)])
def test_many_workers_share_a_copy_of_the_weights(workers, copies):
    settings = tiny("a3c")
    learner = make_learner(settings, find_task(settings))
    broadcast, versions = Broadcast(learner, every=1), set()
    for learner.updates in range(32):
        versions.add(broadcast.newest(workers).version)
    assert len(versions) == copies
