"""Any Gymnasium space reaches every algorithm whole, and an environment that breaks the contract is refused."""

import dataclasses

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple
from helpers import tiny
from toys import Shown
from updates import learner_and_batch, paths, tensors_of

from actors.envs.environment import random_play
from actors.envs.finding import name_function
from actors.envs.spaces import Actions, Observations
from actors.envs.task import find_task
from actors.policies.base import Steps
from configs.errors import BadInput
from configs.settings import EnvSettings
from learner.fast.check import Check
from replay.gradients import Gradients
from replay.record import Batch
from tanken.algorithms import make_learner

LARGEST = float(np.finfo("f4").max)


def game(*arguments, **options):
    return name_function(lambda: Shown(*arguments, **options))


def differing(space, at, off, on, rest=None):
    """A space, and two of its observations that differ in one place."""
    pair = np.full((2, *space.shape), off if rest is None else rest, space.dtype)
    pair[0, *np.index_exp[at]], pair[1, *np.index_exp[at]] = off, on
    return space, list(pair)


def bytes_of(*shape):
    return differing(Box(0, 255, shape, np.uint8), (-1,) * len(shape), 1, 8)


PICTURE, GAUGES = bytes_of(20, 24, 3), differing(Box(-np.inf, np.inf, (3,), np.float64), 0, 0.002, 0.003, 5e4)
CASES = {  # a space and two observations, the image's shape and the vector's size
    "gauges": (GAUGES, (0, 0, 0), 3),
    "a scalar": (differing(Box(0, 1, ()), (), 0.5, 0.6), (0, 0, 0), 1),
    "huge bounds": (differing(Box(-LARGEST, LARGEST, (16, 16)), (0, 0), 0, 1), (0, 0, 0), 256),
    "a board": (differing(Box(0, 2**16, (4, 4), np.int32), (3, 3), 2, 4), (0, 0, 0), 16),
    "stacked vectors": (differing(Box(-9, 9, (4, 100)), (3, 5), 0, 1e-4), (0, 0, 0), 400),
    "codes": (bytes_of(7, 7, 3), (7, 7, 3), 0),
    "one plane first": (bytes_of(1, 4, 4), (4, 4, 1), 0),
    "many planes first": (bytes_of(12, 8, 8), (8, 8, 12), 0),
    "a far reading": (differing(Box(-np.inf, np.inf, (2,), np.float64), 0, 1, 1e300), (0, 0, 0), 2),
    "planes": (differing(Box(0, 1, (10, 10, 6), bool), (9, 9, 5), 0, 1), (10, 10, 6), 0),
    "binary planes": (differing(MultiBinary((2, 5, 5)), (1, 1, 1), 0, 1), (5, 5, 2), 0),
    "an odd size": (bytes_of(37, 53), (37, 53, 1), 0),
    "stacked colours": (bytes_of(4, 20, 18, 3), (20, 18, 12), 0),
    "colours first": (bytes_of(2, 3, 20, 18), (20, 18, 6), 0),
    "a faint channel": (differing(Box(0, 1e5, (20, 20, 2)), (5, 5, 1), 1e-5, 2e-5, [5e4, 1e-5]), (20, 20, 2), 0),
    "discrete": ((Discrete(5, start=-2), [-2, 2]), (0, 0, 0), 5),
    "multi-discrete": ((MultiDiscrete([2, 3]), [np.array([1, 0]), np.array([1, 2])]), (0, 0, 0), 5),
    "nested": (
        (
            Dict(eye=PICTURE[0], body=Tuple([GAUGES[0], bytes_of(7, 7)[0]]), mission=Text(9)),
            [{"eye": PICTURE[1][0], "body": (own, bytes_of(7, 7)[1][0]), "mission": "go"} for own in GAUGES[1]],
        ),
        (20, 24, 4),
        3,
    ),
}
ACTIONS = {
    "choices": (MultiDiscrete([[2, 3]], start=[[5, -1]]), [[5, 0]]),
    "switches": (MultiBinary(3), [0, 1, 0]),
    "torques": (Box(np.array([-2, 10], "f4"), np.array([2, 11], "f4")), [0, 10]),
}


@pytest.mark.parametrize("preset", ["dreamer", "a3c-variance", "rainbow"])
@pytest.mark.parametrize("case", CASES)
def test_what_differs_in_an_observation_differs_clearly_for_the_networks(case, preset):
    shown, image_shape, vector_size = CASES[case]
    settings = tiny(preset, game=game(*shown), env__size=0, precision="float32")
    task = find_task(settings)
    assert (task.image_shape, task.vector_size) == (image_shape, vector_size)
    learner, rows = make_learner(settings, task), random_play(settings, task, 56).reshape(8, 7).T
    is_a3c, policy = settings.algorithm == "a3c", learner.policy
    batch = Gradients([policy.payload(policy.initial(8), rows)], 0) if is_a3c else Batch(rows, np.ones(8, "f4"))
    learner.update(batch)
    assert learner.metrics()["learner/skipped_steps"] == 0

    policy.use_precision(torch.bfloat16)  # as on a worker
    steps = Steps.of(rows.ravel())
    if settings.algorithm == "dreamer":
        scaled = policy.encoder.scaled(steps).values()
    else:
        scaled = (policy.network if is_a3c else policy).inputs(steps.image, steps.vector)
    scaled = torch.cat([part.flatten(1) for part in scaled], 1)
    assert (scaled - scaled[0]).abs().max() > 1
    assert scaled.abs().max() < 30
    assert policy.act(policy.initial(56), steps, evaluating=True)[0].shape == (56,)


@pytest.mark.parametrize("shape", [(30, 40, 3), (4, 30, 40, 3), (4, 30, 40), (30, 40, 9)])
def test_grey_and_a_size_are_taken_when_asked_for_and_drop_no_frame(shape):
    space = Box(0, 255, shape, np.uint8)
    image = Observations(space, EnvSettings(grey=True, size=8)).read(space.high).image
    assert (image.shape, image.min()) == ((8, 8, {(30, 40, 3): 1, (30, 40, 9): 9}.get(shape, 4)), 255)


@pytest.mark.parametrize(
    ("space", "channels"),
    [(Box(0, 255, (7, 9), np.uint8), 1), (Box(0, 1, (4, 30, 40), np.uint8), 4), (Box(-1, 1, (1, 4, 3)), 3)],
)
def test_as_bytes_makes_a_screen_of_one_picture(space, channels):
    for grey in (False, True):
        settings = tiny(game=game(space, [space.high] * 2), env__as_bytes=True, env__grey=grey)
        (image,) = random_play(settings, task := find_task(settings), 1)["image"]
        assert (image.shape, image.min(), task.is_screen) == ((64, 64, 1 if grey else channels), 255, True)


@pytest.mark.parametrize(
    ("low", "high", "dtype", "expected"),
    [
        (10, 30, "f4", [10, 10, 20, 30]),
        (0, 4, "i4", [0, 0, 2, 4]),
        (-np.inf, np.inf, "f8", [-31.82, -31.82, 0, 31.82]),
        (-LARGEST, LARGEST, "f4", [-31.82, -31.82, 0, 31.82]),
        (1, np.inf, "f4", [1, 1, 1.97, 32.82]),
        (-np.inf, 1, "f4", [-30.82, -30.82, 0.03, 1]),
    ],
)
def test_continuous_actions_span_any_bounds(low, high, dtype, expected):
    actions = Actions(space := Box(low, high, (2, 2), np.dtype(dtype)))
    own = actions.to_own([-7, -1, 0, 1])
    assert own in space
    assert own.ravel() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("preset", ["explore", "dreamer-v3"])
@pytest.mark.parametrize("kind", ACTIONS)
def test_dreamers_faster_paths_take_every_kind_of_action(kind, preset):
    space, best = ACTIONS[kind]
    learner, batch = learner_and_batch(preset, game=game(*CASES["nested"][0], space, [best] * 2))
    check = Check(paths(learner, False)[0], tensors_of(learner, batch))
    assert all(check.verify(paths(learner, for_gpu)[1]) <= 1 for for_gpu in (False, True))


@pytest.mark.parametrize(
    ("preset", "changes", "message"),
    [
        ("rainbow", {"game": "Pendulum-v1"}, "only Discrete actions"),
        ("rainbow", {"game": "CartPole-v1", "bonus__kind": "rnd"}, "needs an image"),
        ("dreamer", {"game": "Pendulum-v1", "env__noisy_action": True}, "adds to Discrete"),
        ("dreamer", {"game": game(*GAUGES, Dict(a=Discrete(2)))}, "Wrap them"),
        ("dreamer", {"game": game(Text(3), "ab")}, "has 0 numbers"),
        ("dreamer", {"game": "CartPole-v1", "env__as_bytes": True}, "bounded Box"),
        ("dreamer", {"game": "CartPole-v1", "env__mode": 0}, "are for Atari"),
        ("dreamer", {"game": "Pong", "env__kwargs": {"mode": 1}}, "Atari has env.mode"),
        ("dreamer", {"game": "CartPole-v1", "env__kwargs": {"gravity": 1}}, "gravity"),
        ("dreamer", {"game": "CartPole-v1", "env__wrappers": ["Flatten"]}, "no wrapper 'Flatten'"),
        ("dreamer", {"game": "toys:stamps"}, "rows"),
        ("dreamer", {"game": "builtins:dict"}, "must return a gymnasium.Env"),
    ],
)
def test_what_cannot_be_played_is_refused(preset, changes, message):
    with pytest.raises(BadInput, match=message):
        learner_and_batch(preset, **changes)


def broken(limit, **methods):
    return name_function(lambda: limit(type("Broken", (Shown,), methods)(*GAUGES)))


@pytest.mark.parametrize(
    "limit",
    [lambda env: env, lambda env: gym.wrappers.TransformObservation(env, lambda x: x, None)],
    ids=["bare", "wrapped"],
)
@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"step": lambda *_: (GAUGES[1][0], 0, False, {})}, "step must return five values"),
        ({"step": lambda *_: (GAUGES[1][0], [1, 2], False, False, {})}, "not one finite number"),
        ({"step": lambda *_: (np.zeros(2), 0, False, False, {})}, r"has the shape \(2,\)"),
        ({"reset": lambda *_, **__: GAUGES[1][0]}, r"\(observation, info\)"),
        ({"reset": lambda *_, **__: (np.full(3, np.nan), {})}, "NaN"),
    ],
)
def test_a_breach_of_the_contract_is_named(methods, message, limit):
    with pytest.raises(BadInput, match=message):
        find_task(tiny(game=broken(limit, **methods)))


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (Box(0, 255, (3, 3), np.uint8), np.full((3, 3), 0.45), "holds 0.45, outside its space"),
        (Box(0, 1, (3,)), np.full(3, 200, "f4"), "holds 200, outside its space"),
        (Discrete(3), 3, "is 3, outside its space"),
        (Dict(a=Discrete(3)), {"b": 0}, r"observation\['a'\] is missing"),
    ],
)
def test_an_observation_outside_its_space_is_refused(space, value, message):
    with pytest.raises(BadInput, match=message):
        find_task(tiny(game=game(space, [value] * 2)))


def test_a_value_that_fits_its_space_in_another_type_is_taken():
    assert find_task(tiny(game=game(Box(0, 0.1, (3,)), [np.full(3, 0.1)] * 2))).vector_size == 3
    assert find_task(tiny(game=game(Box(0, 255, (3, 3), np.uint8), [[[1.0] * 3] * 3] * 2))).has_image


def test_an_id_that_a_script_registers_travels_with_the_game(monkeypatch):
    monkeypatch.setitem(gym.registry, "Pole-v0", dataclasses.replace(gym.spec("CartPole-v1"), id="Pole-v0"))
    sent = cloudpickle.dumps(find_task(settings := tiny(game=name_function(lambda: gym.make("Pole-v0")))))
    del gym.registry["Pole-v0"]
    assert random_play(settings, cloudpickle.loads(sent), 3)["vector"].shape == (3, 4)


def test_a_game_that_cannot_render_or_gives_no_info_still_plays():
    quiet = type("Quiet", (Shown,), {"reset": lambda *a, **k: (Shown.reset(*a, **k)[0], None)})
    made = find_task(tiny(game=name_function(lambda **options: quiet(*GAUGES, **options)))).make_game
    assert made(np.random.default_rng(0), renders=True).screen() is None


def test_arguments_and_wrappers_reach_the_environment():
    wrappers = [{"name": "FrameStackObservation", "stack_size": 2}, "gymnasium.wrappers:FlattenObservation"]
    settings = tiny(game="toys:Counter-v0", env__kwargs__length=2, env__wrappers=wrappers)
    rows = random_play(settings, find_task(settings), 6)
    assert (rows["vector"].shape, rows["terminal"].nonzero()[0].tolist()) == ((6, 2 * 64 * 64), [2, 5])


@pytest.mark.parametrize(("name", "is_atari"), [("Blackjack-v1", False), ("Blackjack", True), ("Pong-v4", True)])
def test_a_registered_id_comes_before_a_rom_of_a_like_name(name, is_atari):
    assert find_task(tiny(game=name)).is_screen == is_atari


def test_the_noisy_action_shows_noise_from_any_space():
    settings = tiny(game="CartPole-v1", env__noisy_action=True)
    rows = random_play(settings, find_task(settings), 400)
    assert len(np.unique(rows["vector"][rows["action"] == 2], axis=0)) == 10
