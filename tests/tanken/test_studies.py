"""The examples, as a researcher runs them."""

import os
import shutil
import signal
import subprocess
import sys

import pytest
from helpers import TESTS, Running, environment, tanken, words

from tanken import results
from tanken.folder import RunFolder


@pytest.fixture
def examples(tmp_path):
    return shutil.copytree(TESTS.parent / "examples", tmp_path / "examples")


@pytest.mark.drill
def test_a_study_outlives_a_failed_run_and_goes_on_with_what_is_left(examples):
    (examples / "replay.py").write_text("raise SystemExit('the user\\'s own file')")
    with (examples / "my_study.toml").open("a") as file:
        file.write('"壊れた" = { preset = "a3c" }\n')
    small = [word for word in words(workers=1)[1:] if not word.startswith(("game", "eval"))]

    def study(*more):
        return tanken("study", "my_study.toml", "seeds=1", *small, *more, "--out", "study", cwd=examples)

    assert "3 of 3 runs are left, with 300 frames" in study("frames=100", "--dry-run").stdout
    assert not (examples / "study").exists()
    (examples / "study/my_env-Catch-v0/壊れた/seed-0.log").mkdir(parents=True)  # so that it cannot start
    first = study("frames=100", "workers=0")
    assert (first.returncode, first.stderr.splitlines()[-1][:27]) == (1, "tanken: 1 of 3 runs failed.")
    assert [(row["method"], row["state"]) for row in results(examples / "study")] == [
        ("product", "finished"),
        ("surprise", "finished"),
    ]

    assert "2 of 2 runs are finished" in study("frames=100", "methods=product,surprise").stdout
    assert "holds another run. gamma cannot change" in study("gamma=0.5").stderr
    out, endless = examples / "study/my_env-Catch-v0/surprise/seed-0", ["frames=1e9", "methods=surprise", "seeds=2"]
    command = "study", "my_study.toml", *small, *endless, "parallel=1", "--out", "study"
    with Running(examples / "interrupted", *command, cwd=examples) as running:
        running.folder = RunFolder(out)
        running.until(lambda status: status["frames"] > 200)
        os.killpg(running.process.pid, signal.SIGHUP)
        assert running.process.wait(120) == 0
    assert "Resuming from" in out.with_suffix(".log").read_text()
    assert [row["state"] for row in results(examples / "study")] == ["finished", "stopped"]
    assert tanken("report", "study", "--out", "report.html", cwd=examples).returncode == 0


def test_the_python_example(examples):
    command = [sys.executable, "from_python.py", "2100"]
    result = subprocess.run(command, cwd=examples, env=environment(OMP_NUM_THREADS="1"), capture_output=True, text=True)
    assert "By hand: " in result.stdout, result.stderr
    (row,) = results(examples / "runs")
    assert (row["method"], row["state"]) == ("dreamer + my_bonus:Surprise", "finished")
    assert 0 <= row["task_score"] <= 1
