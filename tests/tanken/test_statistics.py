import numpy as np
import pytest
from synthetic import fake_run

from configs.games import ROMS
from tanken.reports.bootstrap import Sample
from tanken.reports.comparison import Comparison
from tanken.reports.published import ATARI_57
from tanken.reports.suites import find_suites
from tanken.stats import interval, moving_average


def test_the_interval_is_students_and_covers_what_it_says():
    assert interval([400, 460, 520]) == pytest.approx((311, 609), abs=0.1)
    intervals = map(interval, np.random.default_rng(0).normal(size=(2000, 3)))
    assert np.mean([low < 0 < high for low, high in intervals]) == pytest.approx(0.95, abs=0.015)
    assert interval([3.0]) is None


def test_smoothing_is_a_centred_mean_of_nine_that_does_not_bend_the_ends():
    line = np.r_[np.nan, np.arange(20.0), np.nan]
    np.testing.assert_allclose(moving_average(line), line)
    values = np.arange(20.0) ** 2
    np.testing.assert_allclose(moving_average(values)[[1, 10]], [values[:3].mean(), values[6:15].mean()])


def test_the_statistics_are_rliables():
    def sample(seeds, k):
        games, runs = np.meshgrid(np.arange(7), np.arange(seeds), indexing="ij")
        return Sample((3 * games**2 + 7 * runs * (games + k) + 5 * runs**2 + k) % 11 / 10 + games % 3, rng)

    rng = np.random.default_rng(0)
    x, y = sample(5, 1), sample(3, 2)
    ours = np.array(
        [x.iqm(), x.median(), x.mean(), x.improvement_over(y), *np.transpose(x.profile(np.arange(3) + 0.55))]
    )
    theirs = np.array(  # what rliable 1.2.0 gives for the same scores
        [
            [1.247368, 1.126316, 1.352632],
            [1.38, 1.18, 1.54],
            [1.294286, 1.197143, 1.394286],
            [0.42381, 0.266548, 0.585714],
            [0.742857, 0.657143, 0.857143],
            [0.371429, 0.285714, 0.457143],
            [0.085714, 0.0, 0.171429],
        ]
    )
    np.testing.assert_allclose(ours[:, 0], theirs[:, 0], atol=1e-6)
    wider = np.diff(ours[:, 1:])[:, 0] / np.diff(theirs[:, 1:])[:, 0]
    np.testing.assert_allclose(wider[2], (5 / 4) ** 0.5, rtol=0.04)  # rliable draws five runs of five, and we four
    np.testing.assert_allclose(wider, 1.15, atol=0.2)
    np.testing.assert_allclose(ours[:, 1:].mean(1), theirs[:, 1:].mean(1), atol=0.05)


def test_a_game_with_more_seeds_counts_no_more_and_one_seed_gives_no_interval():
    sample = Sample([[0] * 7, [1]], np.random.default_rng(0))
    for value, low, high in (sample.iqm(), sample.mean(), sample.profile(np.array([0.5]))):
        assert value == pytest.approx(0.5)
        assert np.isnan([low, high]).all()


def test_the_57_games_are_the_emulators_and_the_human_beats_random_play():
    assert len(ATARI_57.keys() & ROMS.keys()) == 57
    assert all(ends["human"] > ends["random"] for ends in ATARI_57.values())


def test_methods_are_aggregated_over_the_same_games_protocol_and_budget(tmp_path):
    def run(label, game, share, later=False, **changes):
        ends = ATARI_57[game]
        evaluations = {10**6: [ends["random"] + share * (ends["human"] - ends["random"])]} | {2 * 10**6: [0] * later}
        fake_run(tmp_path / f"{label}{game}{changes}", evaluations, label=label, game=game, **changes)

    for game in ("Pong", "Skiing"):
        run("a", game, 1, later=True)
        run("b", game, 0.25, later=game == "Pong")
        run("a", game, 3, **{"env.sticky": 0})
        run("a", game, 9, **{"env.max_episode_frames": 100})
    run("a", "Alien", 50)
    run("rare", "Pong", 50)
    usual, unsticky = find_suites(Comparison.read([tmp_path]))
    assert (usual.games, usual.left_out, usual.frames) == (["Pong", "Skiing"], ["rare", "Alien"], (10**6, 10**6))
    assert {method: mean.value for method, mean in usual.aggregates["Mean"].items()} == pytest.approx(
        {"a": 1, "b": 0.25}
    )
    assert [usual.improvements[pair].value for pair in (("a", "b"), ("b", "a"))] == [1, 0]
    assert (unsticky.protocol, unsticky.aggregates["IQM"]["a"].value) == ("sticky=0", pytest.approx(3))
