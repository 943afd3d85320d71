import gymnasium as gym
import numpy as np
import pytest
from ale_py.vector_env import AtariVectorEnv
from helpers import tiny

from actors.envs.environment import Environment, random_play
from actors.envs.task import find_task
from configs.errors import BadInput
from configs.games import ROMS, find_rom
from replay.record import RolloutStats


def make(preset="dreamer", rng=0, **changes):
    settings = tiny(preset, **changes)
    return Environment(settings, find_task(settings), np.random.default_rng(rng))


def play(env, actions):
    stats = RolloutStats()
    return [env.step(action, stats) for action in actions], stats


@pytest.mark.parametrize(
    "name",
    [
        "MontezumaRevenge",
        "montezuma_revenge",
        "ALE/MontezumaRevenge-v5",
        "Montezuma's Revenge",
        "MontezumaRevengeNoFrameskip-v4",
    ],
)
def test_any_usual_spelling(name):
    assert find_rom(name) == "montezuma_revenge"


def test_every_game_is_found_by_its_gymnasium_id():
    ids = [name for name in gym.registry if name.startswith("ALE/")]
    assert sorted(map(find_rom, ids)) == sorted(ROMS.values())


@pytest.mark.parametrize("game", ["Pooyan", "Skiing", "Adventure", "VideoCheckers"])
def test_games_with_odd_screens_or_actions(game):
    settings = tiny(game=game, env__noisy_action=True)
    assert random_play(settings, find_task(settings), 40)["image"].std((1, 2, 3)).all()


def test_frames_equal_the_emulators_own_vector_environment():
    options = {"stack_num": 1, "noop_max": 0, "use_fire_reset": False, "full_action_space": True}
    oracle = AtariVectorEnv("boxing", 1, img_height=64, img_width=64, reward_clipping=False, **options)
    oracle.reset(seed=0)
    env = make(game="Boxing", env__sticky=0, env__noops=0, env__reward="raw")
    actions = np.random.default_rng(0).integers(18, size=300).tolist()
    rows, _ = play(env, [0, *actions])
    for action, (image, _, _, reward, *_) in zip(actions, rows[1:], strict=True):
        expected, points, *_ = oracle.step(np.array([action]))
        assert (image[..., 0] == expected[0, 0]).all()
        assert reward == points[0]


def test_counted_frames_are_the_emulators():
    env = make(game="Breakout")
    rows, stats = play(env, [1] * 400)
    assert len(stats.episodes) >= 2
    assert stats.frames == env.game.ale.getFrameNumber()
    assert stats.steps == sum(not first for *_, first, _ in rows)
    assert 3.9 < stats.frames / stats.steps < 4.3


def test_a_lost_life_ends_learning_but_not_the_score():
    env = make("a3c", game="Breakout")
    rows, stats = play(env, np.random.default_rng(0).integers(4, size=700).tolist())
    game = stats.episodes[0]
    whole = rows[: game.length + 5]
    assert [sum(row[field] for row in whole) for field in (4, 5)] == [5, 5]  # firsts and terminals
    assert game.score == sum(row[3] for row in whole)


def test_the_time_limit_is_no_death():
    rows, stats = play(make(game="Pong", env__max_episode_frames=100, env__noops=0), [0] * 27)
    assert [(episode.length, episode.truncated) for episode in stats.episodes] == [(25, True)]
    assert rows[26][4]
    assert not any(terminal for *_, terminal in rows)


def test_the_noisy_action_shows_shared_noise_over_an_idle_game():
    options = {"game": "Atlantis", "env__noisy_action": True, "env__noops": 0, "env__sticky": 0}
    noisy, other, idle = make(**options), make(rng=1, **options), make(**options)
    rows, stats = play(noisy, [18] * 100)
    images = {row[0].tobytes() for row in rows[1:]}
    assert (len(images), stats.noisy_steps) == (10, 99)
    assert images == {row[0].tobytes() for row in play(other, [18] * 100)[0][1:]}
    play(idle, [0] * 100)
    assert (noisy.game.ale.getRAM() == idle.game.ale.getRAM()).all()


def test_fresh_noise_is_new_every_time():
    rows, _ = play(make(env__noisy_action=True, env__fresh_noise=True, game="toys:Endless-v0"), [4] * 40)
    assert len({row[0].tobytes() for row in rows}) == 40


def test_reward_noise_has_the_variance_asked_for_and_spares_the_score():
    rows, stats = play(make("a3c", env__reward="clip", env__reward_noise_variance=0.03), [3] * 6000)
    rewards = [reward for *_, reward, first, _ in rows if not first]
    assert np.mean(rewards) == pytest.approx(1, abs=0.01)  # clipped first
    assert np.var(rewards) == pytest.approx(0.03, rel=0.06)
    assert {episode.score for episode in stats.episodes} == {44}


def test_rooms_are_counted():
    assert play(make(game="MontezumaRevenge"), [0] * 3)[1].places == {(1, 77 // 4, 235 // 4)}


def test_a_mode_and_a_difficulty_change_the_game():
    screens = [
        np.array([row[0] for row in play(make(game="Breakout", env__noops=0, **own), [1, 3] * 300)[0]]).tobytes()
        for own in ({}, {"env__mode": 0}, {"env__mode": 12}, {"env__difficulty": 1})
    ]
    assert [screens.index(own) for own in screens] == [0, 0, 2, 3]
    with pytest.raises(BadInput, match=r"no env.mode=1. Choose from 0, 4, 8"):
        make(game="Breakout", env__mode=1)


@pytest.mark.parametrize(
    ("game", "message"),
    [
        ("Montezuma", "Did you mean MontezumaRevenge"),
        ("toys:Cue-v1", "Did you mean Cue-v0"),
        ("nowhere:X-v0", "No module"),
    ],
)
def test_an_unknown_game_names_the_mend(game, message):
    with pytest.raises(BadInput, match=message):
        make(game=game)
