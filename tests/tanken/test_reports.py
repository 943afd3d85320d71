"""The page, and the files beside it."""

import numpy as np
import pytest
from helpers import overrides
from synthetic import Page, append, columns, fake_run, table

import tanken
from tanken import cli
from tanken.reports import page
from tanken.reports.comparison import Comparison
from tanken.reports.figures import curves_figure
from tanken.reports.style import styled, styles_of
from tanken.reports.tables import Bold, Table


def figure_of(folder):
    comparison = Comparison.read([folder])
    with styled():
        return curves_figure(comparison.curves()[0], styles_of(comparison.methods))


def test_final_scores_are_the_last_and_curves_are_means_over_the_seeds_that_got_there(tmp_path):
    fake_run(tmp_path / "runs/a", {500_000: [90, 70], 1_000_000: [10, 30]}, seed=0)
    fake_run(tmp_path / "runs/b", {500_000: [40], 1_000_000: [60]}, seed=1, game="ALE/Boxing-v5", workers=2)
    cut = fake_run(tmp_path / "runs/c", {500_000: [0]}, state="running", seed=2)
    cut.episodes.write_text(cut.episodes.read_text() + '{"frames": 6000')
    fake_run(tmp_path / "runs/d", {}, state="running", seed=3)
    exports = tanken.report(tmp_path / "runs", tmp_path / "runs/b", out=tmp_path / "report.html", at=1e6)

    (final,) = table(exports / "final.csv")
    assert (final["method"], final["seeds"], final["left_out"]) == ("dreamer + capped_kl*obs_novelty", "2", "2")
    assert [float(final[name]) for name in ("low", "task_score")] == pytest.approx([40 - 12.706 * 20, 40], abs=0.01)
    curve = np.array(columns(table(exports / "curves.csv"), "frames", "mean", "deviation", "seeds"), float)
    np.testing.assert_allclose(curve, [[500_000, 40, 40, 3], [1_000_000, 40, 800**0.5, 2]])
    assert columns(table(exports / "seeds.csv"), "seed", "value")[-2:] == [("1", "60.0"), ("2", "0.0")]
    assert columns(table(exports / "settings.csv"), "seed", "workers")[:2] == [("0", "auto"), ("1", "2")]
    assert (exports / "Boxing-task-score.pdf").read_bytes().startswith(b"%PDF")
    shown = Page(tmp_path / "report.html")
    assert shown.text[shown.text.index("DreamerV2, published") + 1] == "37.0"
    assert "workers" in shown.text
    assert shown.links == []


def test_a_results_section_from_the_command_line_replaces_only_its_own_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(page, "MOST_TASKS", 1)
    for game, scores in {"Freeway": (29.6, 14.8), "Enduro": (860.5, 0)}.items():
        for label, score in zip("ab", scores, strict=True):
            for seed in range(2):
                fake_run(
                    f"runs/{game}/{label}{seed}", {10**6: [score + 2 * seed - 1]}, game=game, label=label, seed=seed
                )
    cli.app(["report", "runs", "--out", "r.html", "--method", "b", "--method", "a=Ours"], standalone_mode=False)
    exports = tmp_path / "r_files"
    figures = {"aggregates.pdf", "profiles.pdf", "improvement.pdf", "grid-task-score.pdf"}
    assert {path.name for path in exports.glob("*.pdf")} == figures
    assert (
        "| Freeway | 1,000,000 | 0.00 | 29.6 | 14.8 ± 12.7 | **29.6 ± 12.7** |" in (exports / "scores.md").read_text()
    )
    assert r"& 14.8 $\pm$ 12.7 & \textbf{29.6 $\pm$ 12.7} \\" in (exports / "scores.tex").read_text()
    means = [row for row in table(exports / "aggregates.csv") if row["statistic"] == "Mean"]
    assert {row["method"]: float(row["value"]) for row in means} == pytest.approx({"b": 0.25, "Ours": 1})
    assert columns(table(exports / "improvement.csv"), "method", "over", "value")[1] == ("Ours", "b", "1.0")

    (exports / "mine.pdf").touch()
    fake_run("begun", {})
    tanken.report("begun", out="r.html")
    assert [path.name for path in exports.glob("*.pdf")] == ["mine.pdf"]
    assert not (exports / "aggregates.csv").exists()


def test_a_lowered_budget_is_warned_of(tmp_path, caplog):
    for seed in (1, 2):
        fake_run(tmp_path / str(seed), {}, frames=seed * 10**6, seed=seed)
    tanken.report(tmp_path, out=tmp_path / "report.html")
    assert f"the budget that all have reached, on Boxing. The shortest is {tmp_path / '1'}." in caplog.text
    assert "Compared at 1,000,000 frames, although 1 of" in (tmp_path / "report.html").read_text()


def test_a_curve_breaks_and_is_marked_where_a_seed_ends(tmp_path):
    for seed, scores in enumerate([[1, 1, 1, 1], [9, 9]]):
        fake_run(tmp_path / str(seed), {1000 * i: [score] for i, score in enumerate(scores, 1)}, seed=seed)
    lines = [line for line in figure_of(tmp_path).axes[0].lines if line.get_gid() == "plain"]
    assert [(line.get_linestyle(), line.get_xydata().tolist()) for line in lines] == [
        ("-", [[1000, 5], [2000, 5]]),
        ("None", [[2000, 5]]),
        (":", [[3000, 1], [4000, 1]]),
    ]


@pytest.mark.filterwarnings("error:Glyph")
def test_a_long_japanese_name_is_drawn_and_leaves_the_plot_its_size(tmp_path):
    sizes = []
    for label in ("short", "好奇心と新規性の積" * 12):
        fake_run(folder := tmp_path / label[:5], {1000: [1]}, label=label)
        (figure := figure_of(folder)).draw_without_rendering()
        legend, plot = figure.legends[0].get_window_extent(), figure.axes[0].get_tightbbox()
        assert 0 < legend.x0 < legend.x1 < figure.bbox.x1 and legend.y1 < plot.y0
        sizes.append(figure.axes[0].bbox.size)
    np.testing.assert_allclose(*sizes)


def test_a_published_agent_keeps_its_marker(tmp_path):
    markers = []
    for game in ("MontezumaRevenge", "Gravitar"):
        fake_run(tmp_path / game, {10**7: [1]}, game=game)
        legend = figure_of(tmp_path / game).legends[0]
        markers.append(
            {(t.get_text(), h.get_marker()) for t, h in zip(legend.texts, legend.legend_handles, strict=True)}
        )
    assert markers[1] < markers[0]


@pytest.mark.parametrize("label", ["=1+<script>alert(1)</script>", "_$\\bad$ & {{ 7*7 }}"])
def test_users_names_stay_text(tmp_path, label):
    run = fake_run(tmp_path / "run", {100: [-1], 200: [-2]}, label=label, game="mine:<b>/../x-v0")
    append(run.changes, [{"frames": 100, "setting": "label", "before": "<i>", "after": label}])
    exports = tanken.report(tmp_path / "run", out=tmp_path / "report.html")
    shown = Page(tmp_path / "report.html")
    assert {label, f"{label} (1)", "mine:<b>/../x-v0", "<i>"} <= set(shown.text)
    assert not shown.tags & {"script", "b", "i"}
    (row,) = table(exports / "final.csv")
    assert (row["method"], row["task_score"]) == ("'" * label.startswith("=") + label, "-2.0")


def test_users_names_stay_text_in_latex_and_markdown():
    odd = Table("two\nlines", ["a|b <i>"], [["[x] \\input{y} 5% a_b\n& $"], [Bold("*z*")]])
    assert odd.latex().splitlines() == [
        *(
            "% two lines",
            r"\begin{tabular}{l}",
            r"\toprule",
            r"a\textbar{}b \textless{}i\textgreater{} \\",
            r"\midrule",
        ),
        *(
            r"{[}x] \textbackslash{}input\{y\} 5\% a\_b \& \$ \\",
            r"\textbf{{*}z{*}} \\",
            r"\bottomrule",
            r"\end{tabular}",
        ),
    ]
    assert odd.markdown().splitlines()[:4] == [
        *(r"| a\|b \<i\> |", "|:--|", r"| \[x\] \\input{y} 5% a\_b \& \$ |", r"| **\*z\*** |"),
    ]


def test_a_real_resumed_run_with_the_noisy_action_and_a_map(tmp_path):
    changes = {"game": "MontezumaRevenge", "env__noisy_action": True, "env__max_episode_frames": 200}
    tanken.train("explore", tmp_path / "run", **overrides("explore", frames=500, eval__episodes=1, **changes))
    tanken.resume(tmp_path / "run", frames=1000)
    exports = tanken.report(tmp_path / "run", out=tmp_path / "report.html", smooth=True, metrics=["model/kl"])
    quantities = {row["quantity"] for row in table(exports / "curves.csv")}
    assert quantities == {"task score", "explore score", "noisy share", "rooms", "model/kl"}
    assert {"chance, 5.3%", "dreamer + capped_kl*obs_novelty: visited positions"} <= set(
        Page(tmp_path / "report.html").text
    )


def test_a_folder_without_runs_is_refused(tmp_path):
    with pytest.raises(tanken.BadInput, match="no run in"):
        tanken.report(tmp_path, out=tmp_path / "report.html")
    assert not list(tmp_path.iterdir())
