import csv
import json
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from helpers import overrides

import tanken
from configs.load import dump, load
from tanken.folder import RunFolder
from tanken.stats import interval, moving_average


def fake_run(path, evaluations, state="finished", **changes):
    """A run folder with these task scores, by frames."""
    folder = RunFolder(path)
    with folder.locked():
        folder.create(dump(load("explore", {"game": "Boxing"} | changes)), {})
    rows = [{"frames": f, "policy": "task", "score": score} for f, scores in evaluations.items() for score in scores]
    folder.episodes.write_text("".join(json.dumps(row) + "\n" for row in rows))
    folder.write_status({"state": state, "frames": max(evaluations, default=0)})
    return folder


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.links = set(), [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("href", "src")) and value[0] != "#"]

    def handle_data(self, data):
        self.text.append(data.strip())


def test_final_scores_are_the_last_and_curves_are_means_over_the_seeds_that_got_there(tmp_path):
    fake_run(tmp_path / "runs/a", {500_000: [90, 70], 1_000_000: [10, 30]}, seed=0)
    fake_run(tmp_path / "runs/b", {500_000: [40], 1_000_000: [60]}, seed=1, game="ALE/Boxing-v5", workers=2)
    cut = fake_run(tmp_path / "runs/c", {500_000: [0]}, state="running", seed=2)
    cut.episodes.write_text(cut.episodes.read_text() + '{"frames": 6000')
    fake_run(tmp_path / "runs/d", {}, state="running", seed=3)
    shutil.copytree(tmp_path / "runs/a", tmp_path / "runs/copy of a")
    exports = tanken.report(tmp_path / "runs", tmp_path / "runs/b", out=tmp_path / "report.html")

    (final,) = table(exports / "final.csv")
    assert (final["method"], final["seeds"], final["left_out"]) == ("dreamer + product", "2", "2")
    assert float(final["low"]) < float(final["task_score"]) == 40
    curve = [
        [float(row[name]) for name in ("frames", "mean", "deviation", "seeds")] for row in table(exports / "curves.csv")
    ]
    np.testing.assert_allclose(curve, [[500_000, 40, 40, 3], [1_000_000, 40, 800**0.5, 2]])
    assert (exports / "Boxing-task-score.pdf").read_bytes().startswith(b"%PDF")
    page = Page(tmp_path / "report.html")
    assert page.text[page.text.index("DreamerV2, published") + 1] == "37.0"
    assert "workers" in page.text
    assert page.links == []


def test_the_first_reward_is_the_explorers(tmp_path):
    for seed, scores in enumerate([(0, -1, 2, 5), (0, 0)]):
        folder = fake_run(tmp_path / f"runs/{seed}", {10: [7]}, seed=seed)
        with folder.episodes.open("a") as file:
            for i, score in enumerate(scores, 1):
                print(json.dumps({"frames": 1000 * i, "policy": "explore", "score": score}), file=file)
    assert [row["first_reward"] for row in tanken.results(tmp_path / "runs")] == [3000, None]
    tanken.report(tmp_path / "runs", out=tmp_path / "report.html")
    assert "3,000; none" in Page(tmp_path / "report.html").text


def test_runs_that_differ_in_a_setting_are_not_averaged_as_seeds(tmp_path):
    for name, changes in {"a": {}, "b": {"gamma": 0.5}, "c": {"env.noisy_action": True}, "d": {}}.items():
        fake_run(tmp_path / name, {100: [1]}, **changes)
    assert [(row["task"], row["method"]) for row in tanken.results(tmp_path)] == [
        ("Boxing", "dreamer + product (gamma=0.5)"),
        ("Boxing", "dreamer + product (gamma=0.99)"),
        ("Boxing", "dreamer + product (gamma=0.99) (repeat 1)"),
        ("Boxing, noisy action", "dreamer + product"),
    ]


@pytest.mark.parametrize("label", ["=1+<script>alert(1)</script>", "_$\\bad$ & {{ 7*7 }}"])
def test_users_names_stay_text(tmp_path, label):
    fake_run(tmp_path / "run", {100: [-1], 200: [-2]}, label=label, game="mine:<b>/../x-v0")
    exports = tanken.report(tmp_path / "run", out=tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert {label, f"{label} (1)", "mine:<b>/../x-v0"} <= set(page.text)
    assert not page.tags & {"script", "b"}
    (row,) = table(exports / "final.csv")
    assert (row["method"], row["task_score"]) == ("'" * label.startswith("=") + label, "-2.0")


def test_a_real_resumed_run_with_the_noisy_action_and_a_map(tmp_path):
    changes = {"game": "MontezumaRevenge", "env__noisy_action": True, "env__max_episode_frames": 200}
    tanken.train("explore", tmp_path / "run", **overrides("explore", frames=500, eval__episodes=1, **changes))
    tanken.resume(tmp_path / "run", frames=1000)
    exports = tanken.report(tmp_path / "run", out=tmp_path / "report.html", smooth=True)
    assert {row["quantity"] for row in table(exports / "curves.csv")} == {
        "task score",
        "explore score",
        "noisy share",
        "rooms",
    }
    assert {"chance, 5.3%", "dreamer + product: visited positions"} <= set(Page(tmp_path / "report.html").text)


def test_a_folder_without_runs_is_refused(tmp_path):
    with pytest.raises(tanken.BadInput, match="no run in"):
        tanken.report(tmp_path, out=tmp_path / "report.html")
    assert not list(tmp_path.iterdir())


def test_the_interval_is_about_two_standard_errors():
    values = np.random.default_rng(0).normal(size=200)
    assert interval(values) == pytest.approx(
        values.mean() + np.array([-1.96, 1.96]) * values.std() / 200**0.5, abs=0.01
    )
    assert interval([3.0]) is None


def test_smoothing_is_a_centred_mean_of_nine():
    values = np.r_[np.arange(20.0) ** 2, np.nan]
    smooth = moving_average(values)
    np.testing.assert_allclose(
        smooth[[0, 10, 19, 20]], [values[:5].mean(), values[6:15].mean(), values[15:20].mean(), np.nan]
    )
