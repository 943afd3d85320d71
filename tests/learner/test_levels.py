"""Levels, and novelty that is counted in each apart."""

from types import SimpleNamespace

import torch
from updates import learner_and_batch

from learner.bonuses.levels import Levels


def screens(walls, places):
    """A player at one of 8 places, in a room with one of 8 walls."""
    images = torch.zeros(len(walls), 32, 32, 1)
    for image, wall, place in zip(images, walls, places, strict=True):
        image[16 + 2 * wall : 18 + 2 * wall] = image[4:6, 4 * place : 4 * place + 2] = 1
    return images


def sort(levels, rooms, noisy=0.0):
    """The level of each window's first step, after many batches of windows that each stay in one room."""
    for _ in range(300):
        windows = torch.stack([screens(rooms, torch.randint(8, (len(rooms),))).flatten(1) for _ in range(3)])
        is_noise = torch.rand(3, len(rooms), 1) < noisy
        member = levels(torch.where(is_noise, torch.rand_like(windows), windows))
    return member.argmax(0)[: len(rooms)].tolist()


def test_each_room_becomes_one_level_and_the_least_used_makes_way():
    levels = Levels(3, 32 * 32)
    assert sort(levels, [0] * 16) == [0] * 16
    assert sort(levels, [0] * 10 + [1] * 6) == [0] * 10 + [1] * 6
    for newest in (2, 3):
        assert sort(levels, [0] * 8 + [1] * 6 + [newest] * 2) == [0] * 8 + [1] * 6 + [2] * 2


def test_rooms_that_are_there_from_the_start_are_told_apart():
    levels = sort(Levels(8, 32 * 32), [0] * 12 + [1] * 2 + [2] * 2)
    assert len(set(levels)) == len({levels[0], levels[12], levels[14]}) == 3


def test_noise_does_not_use_up_the_levels():
    levels = Levels(8, 32 * 32)
    sort(levels, [0] * 16, noisy=0.1)
    assert (levels.shares > 0).sum() <= 3


def test_a_place_in_a_rare_level_is_not_worn_out_by_its_like_in_a_common_one():
    novelty = learner_and_batch("explore-small", game="KeyMaze")[0].bonus.factors["obs_novelty"]
    for updates in range(81):
        view = {"image": screens([0] * 56 + [int(updates > 10)] * 8, list(range(8)) * 8)}
        novelty.before_update(updates)
        first, weight = torch.zeros(1, 64), torch.ones(64) / 64
        bonus = novelty(SimpleNamespace(raw=view, seen=view, foreseen=view, first=first, weight=weight))[0]
    assert bonus[56:].mean() > 5.5 * bonus[:56].mean()  # it is 7 times as rare; one count for both gives less than this
