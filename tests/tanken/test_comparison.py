"""Which runs a report compares, under which names and at which frames. Nothing is drawn here."""

import shutil

import numpy as np
import pytest
from helpers import lines, overrides, tiny
from synthetic import append, columns, fake_run

import tanken
from configs.load import dump, load
from configs.study import Trial
from tanken.reports.comparison import Comparison
from tanken.reports.published import published_at
from tanken.reports.suites import find_suites
from tanken.reports.summaries import aggregates_table, scores_table
from tanken.studies.launch import state
from tanken.training import launch

M = 1_000_000


def final(folder, *names, **options):
    return columns(Comparison.read([folder], **options).final_rows(), *names)


def methods(*folders, **options):
    return [row["method"] for row in tanken.results(*folders, **options)]


def test_a_change_on_resume_is_recorded_with_its_frames_and_a_fork_stands_beside_its_parent(tmp_path):
    parent, fork = tmp_path / "parent", tmp_path / "fork"
    began = tanken.train("a3c", parent, **overrides("a3c", frames=10, eval__episodes=1))["frames"]
    shutil.copytree(parent, fork)
    changed = tanken.resume(fork, frames=20)["frames"]
    assert columns(tanken.results(tmp_path), "method", "frames") == [("a3c", changed)]  # it has only gone on

    tanken.resume(fork, frames=40, train={"lr": 0.01})
    assert lines(fork / "changes.jsonl")[-1] == {
        "frames": changed,
        "setting": "train.lr",
        "before": 1e-3,
        "after": 0.01,
    }
    assert methods(tmp_path) == ["a3c", f"a3c (train.lr=0.01 from {changed})"]
    assert [row["train.lr"] for row in tanken.settings(tmp_path)] == [1e-3, 1e-3]
    assert methods(tmp_path, at=began) == ["a3c"]

    # A run that falls back to an earlier checkpoint has its new settings from there.
    for path in (fork / "checkpoints").iterdir():
        path.unlink()
    shutil.copytree(parent / "checkpoints", fork / "checkpoints", dirs_exist_ok=True)
    tanken.resume(fork)
    assert columns(lines(fork / "changes.jsonl"), "frames", "setting") == [(began, "frames"), (began, "train.lr")]


def test_a_change_that_an_earlier_version_did_not_record_is_still_shown(tmp_path):
    fake_run(tmp_path / "plain", {M: [1]})
    resumed = fake_run(tmp_path / "resumed", {M: [1]}, seed=1)
    resumed.config.write_text(dump(load(resumed.config, {"bonus.lr": 0.5, "workers": 3})))
    assert methods(tmp_path) == [
        "dreamer + capped_kl*obs_novelty",
        "dreamer + capped_kl*obs_novelty (bonus.lr=0.5 since a resume)",
    ]


def test_a_changed_setting_loses_its_secret(tmp_path):
    change = {"frames": 1, "setting": "mlflow", "before": "", "after": "http://me:hush@host"}
    append(fake_run(tmp_path, {M: [1]}).changes, [change])
    assert Comparison.read([tmp_path]).change_rows()[-1]["after"] == "http://[redacted]@host"


def test_copies_that_went_their_own_ways_are_not_two_seeds(tmp_path):
    original = fake_run(tmp_path / "a", {M: [1]})
    for name, score in {"b": 2, "c": 3}.items():
        copy = shutil.copytree(original.path, tmp_path / name)
        append(copy / "episodes.jsonl", [{"frames": 2 * M, "policy": "task", "score": score}])
        (copy / "status.json").write_text('{"state": "finished", "frames": 2000000}')
    assert final(tmp_path, "method", "task_score") == [
        ("dreamer + capped_kl*obs_novelty", 2),
        ("dreamer + capped_kl*obs_novelty (repeat 1)", 3),
    ]


@pytest.mark.parametrize(
    ("changes", "task"),
    [
        ({"game": "ALE/Boxing-v5", "env.noops": 0, "env.all_actions": False}, "Boxing"),
        ({"env.sticky": 0}, "Boxing, sticky=0"),
        ({"env.sticky": 0, "env.noops": 0}, "Boxing, noops=0, sticky=0"),
        ({"env.max_episode_frames": 400}, "Boxing, max_episode_frames=400"),
        ({"env.mode": 1, "env.noisy_action": True}, "Boxing, mode=1, noisy action"),
        ({"game": "CartPole-v1", "env.sticky": 0, "env.kwargs.api_key": "hush"}, "CartPole-v1, api_key=[redacted]"),
    ],
)
def test_another_protocol_is_another_task_and_has_no_published_scores(tmp_path, changes, task):
    fake_run(tmp_path, {M: [1]}, **changes)
    assert final(tmp_path, "task") == [(task,)]
    assert list(published_at(task, M)) == ["DreamerV2", "Rainbow", "Random play", "Human"] * (task == "Boxing")


def test_one_name_has_one_set_of_settings_over_all_games(tmp_path):
    many = {"gamma": 0.5, "batch": 2, "chunk": 2, "eval.mode": True}
    runs = [("a", "Boxing", {}), ("a", "Pong", {"gamma": 0.5}), ("b", "Boxing", {}), ("b", "Boxing", many)]
    own = {"bonus.kind": "mine:Bonus"}
    runs += [("b", "Pong", {}), ("c", "Pong", own), ("c", "Pong", own | {"bonus.units": 3, "workers": 2})]
    for number, (label, game, changes) in enumerate(runs):
        fake_run(tmp_path / str(number), {M: [number]}, label=label, game=game, seed=number, **changes)
    assert [row["method"] for row in sorted(tanken.results(tmp_path), key=lambda row: row["seed"])] == [
        *("a (gamma=0.99)", "a (gamma=0.5)", "b (variant 2)", "b (variant 1)", "b (variant 2)"),
        *("c (bonus.units=default)", "c (bonus.units=3)"),
    ]


@pytest.mark.parametrize(
    ("sources", "names"),
    [
        (["v1/Boxing/0", "v1/Pong/1"], ["a", "a"]),
        (["free/0", "free/0"], ["a", "a"]),
        (["short/0", "long/1"], ["a (init_from=short/0)", "a (init_from=long/1)"]),
    ],
)
def test_runs_that_began_from_their_own_seeds_run_are_one_method(tmp_path, sources, names):
    for seed, (game, source) in enumerate(zip(["Boxing", "Pong"], sources, strict=True)):
        fake_run(tmp_path / game, {M: [1]}, label="a", game=game, seed=seed, init_from=source)
    assert methods(tmp_path) == names


def test_the_tables_name_a_head_start_and_count_the_runs_that_fell_short(tmp_path):
    for game in ("Boxing", "Pong"):
        fake_run(tmp_path / game, {M: [1]}, label="warm", game=game, init_from="free")
    fake_run(tmp_path / "short", {M // 2: [1]}, label="warm", seed=1, init_from="free")
    comparison = Comparison.read([tmp_path], at=M)
    (suite,) = find_suites(comparison)
    for table in (scores_table(comparison, comparison.final_rows()), aggregates_table(suite)):
        assert table.caption.endswith(
            ": 1 run. These began with another run's world model, whose frames are not counted: warm."
        )


def test_methods_are_chosen_renamed_and_ordered(tmp_path):
    for number, label in enumerate(["m (x=10)", "m (x=2)", "plain", "[odd]"]):
        fake_run(tmp_path / str(number), {M: [1]}, label=label)
    assert methods(tmp_path) == ["[odd]", "m (x=2)", "m (x=10)", "plain"]
    assert methods(tmp_path, methods=["plain=k=1", "m (x=10)=Ours", "m*", "[odd]"]) == [
        "k=1",
        "Ours",
        "m (x=2)",
        "[odd]",
    ]
    assert methods(tmp_path, methods={"m (x=2)": "Ours"}) == ["Ours"]
    for choice, message in [(["plian"], "Did you mean plain"), (["m*=Ours"], "need different names")]:
        with pytest.raises(tanken.BadInput, match=message):
            methods(tmp_path, methods=choice)


def test_an_extended_seed_is_compared_where_the_others_ended(tmp_path):
    for seed in range(2):
        fake_run(tmp_path / str(seed), {M // 2: [0], M + 900 * seed: [10]}, seed=seed)
    fake_run(tmp_path / "long", {M // 2: [3], M + 2000: [40], 2 * M: [99]}, seed=2, explored=[(M, 5), (2 * M, 7)])
    names = "seeds", "left_out", "task_score", "most_frames", "explore_score"
    assert final(tmp_path, *names) == [(3, 0, 20, M + 2000, 5)]
    assert final(tmp_path, *names, at=np.int64(500_000)) == [(3, 0, 1, M // 2, None)]
    assert final(tmp_path, *names, at=2e6) == [(1, 2, 99, 2 * M, 6)]
    assert columns(tanken.results(tmp_path), "task_score", "compared_score")[-1] == (99, 40)
    assert max(row["frames"] for row in tanken.curves(tmp_path, at=5e5)) == M // 2


def test_methods_are_compared_where_both_were_evaluated(tmp_path):
    fake_run(tmp_path / "a", {500_000: [1], M: [2]}, label="a")
    fake_run(tmp_path / "b", {500_100: [3], 700_000: [4]}, label="b")
    assert final(tmp_path, "task_score", "most_frames") == [(1, 500_000), (3, 500_100)]


def test_a_curve_has_one_point_for_each_of_its_own_evaluations(tmp_path):
    fake_run(tmp_path / "dense", {frames: [0] for frames in range(1000, 10_001, 1000)}, label="dense")
    for seed, early in enumerate([0, 60]):  # on either side of a bin's edge
        fake_run(tmp_path / str(seed), {5000 - early: [seed], 10_000 - early: [8 + seed]}, label="sparse", seed=seed)
    rows = [row for row in tanken.curves(tmp_path) if row["method"] == "sparse"]
    assert columns(rows, "seed", "frames", "value") == [(0, 4970, 0), (0, 9970, 8), (1, 4970, 1), (1, 9970, 9)]


def test_a_score_keeps_its_own_frames(tmp_path):
    fake_run(tmp_path, {600_000: [5]}, state="stopped", frames=M)
    assert columns(tanken.results(tmp_path), "frames", "task_score_frames") == [(M, 600_000)]
    assert Comparison.read([tmp_path]).budgets.popitem()[1] == 600_000
    assert final(tmp_path, "task_score", "most_frames", at=900_000) == [(5, 600_000)]
    assert final(tmp_path, "seeds", "left_out", at=1_100_000) == [(0, 1)]


@pytest.mark.parametrize(
    ("game", "scores", "first"),
    [
        ("Boxing", (0, -1, 2, 5), "3,000"),
        ("Gravitar", (0, 0), "none"),
        ("Boxing", (0, -3), "unknown"),
        ("Pong", (-21, -20), "2,000"),
        ("Pong", (-21, -21), "none"),
    ],
)
def test_the_first_reward_is_the_explorers(tmp_path, game, scores, first):
    fake_run(tmp_path, {10: [7]}, game=game, explored=[(1000 * i, score) for i, score in enumerate(scores, 1)])
    assert final(tmp_path, "first_rewards") == [(first,)]


def test_any_metric_by_frames_or_by_time(tmp_path):
    run = fake_run(tmp_path, {150: [4], 300: [5]})
    append(run.metrics, [{"frames": 100 * i, "steps": i, "seconds": 10 * i * i, "loss/kl": i} for i in (1, 2)])
    for by, axis, places in [("frames", "frames", [150, 300, 100, 200]), ("time", "seconds", [25, 10, 40])]:
        rows = tanken.curves(tmp_path, metrics=["loss/*"], by=by)
        assert [row[axis] for row in rows] == places  # the time of the last evaluation was not logged
        assert columns(rows[-2:], "quantity", "value") == [("loss/kl", 1), ("loss/kl", 2)]
    for options, message in [
        ({"metrics": ["loss/k1"]}, "Did you mean loss/kl"),
        ({"by": "days"}, "frames or time"),
        ({"at": float("nan")}, "Give a number"),
    ]:
        with pytest.raises(tanken.BadInput, match=message):
            tanken.curves(tmp_path, **options)


@pytest.mark.parametrize(("folders", "message"), [([], "Give a run folder"), ([["a", "b"]], "not a list")])
def test_no_folder_or_a_list_of_them_is_refused(folders, message):
    with pytest.raises(tanken.BadInput, match=message):
        tanken.results(*folders)


def test_a_study_names_a_setting_that_differs_from_its_finished_run(tmp_path):
    fake_run(tmp_path / "run", {100: [1]}, **overrides("explore"))
    assert state(Trial("run", tiny(frames=100, workers=1, eval__every=5)), tmp_path) == "finished"
    with pytest.raises(tanken.BadInput, match=r"model_lr=0\.0002 where the study has 0\.5"):
        state(Trial("run", tiny(frames=100, train__model_lr=0.5)), tmp_path)


def test_a_dropped_setting_of_a_users_bonus_is_another_run(tmp_path):
    fake_run(tmp_path / "run", {100: [1]}, **overrides("explore", bonus__kind="mine:Bonus", bonus__units=3))
    settings, message = tiny(bonus__kind="mine:Bonus"), "bonus.units cannot change from 3 to its default"
    with pytest.raises(tanken.BadInput, match=message):
        state(Trial("run", settings), tmp_path)
    with pytest.raises(tanken.BadInput, match=message):
        launch.train(settings, tmp_path / "run", may_resume=True)
