"""The metrics hook, and the two trackers in their offline modes."""

import os
import sys
from statistics import fmean
from unittest.mock import patch

import numpy as np
import pytest
from helpers import lines, overrides, scores

import tanken

SETTINGS = overrides("a3c", frames=40, eval__episodes=2)
SECRET_GAME = {"game": "test_hooks_game:make", "env.kwargs.password": "hush-setting", "label": "mine"}
GAME = "import toys\n\ndef make(password):\n    print(password)\n    return toys.Counter(11)\n"


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """With a secret in a setting, in the output, on the command line and in the environment."""
    (tmp_path / "test_hooks_game.py").write_text(GAME)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["tanken", "--redis", "redis://:hush-argument@localhost"])
    variables = {"HOME": str(tmp_path), "MY_TOKEN": "hush-variable", "WANDB_MODE": "offline"}
    variables |= {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    variables |= {"MLFLOW_TRACKING_URI": (tmp_path / "store").as_uri(), "MLFLOW_ALLOW_FILE_STORE": "true"}
    with patch.dict(os.environ, variables):
        yield


def written(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_the_hook_gets_every_row_and_the_scores(tmp_path):
    calls = []
    tanken.train("a3c", tmp_path, **SETTINGS, log_seconds=1e-9, on_metrics=lambda *call: calls.append(call))
    rows = [row for row, _ in calls]
    assert {run for _, run in calls} == {tmp_path}
    logged = [row for row in rows if "updates" in row]
    assert all(own.items() <= row.items() for own, row in zip(lines(tmp_path / "metrics.jsonl"), logged, strict=True))
    assert [row["task/score"] for row in rows if "task/score" in row] == [fmean(scores(tmp_path, "task"))]
    pairs = np.reshape(scores(tmp_path, "explore"), (-1, 2))  # both environments' episodes end together
    assert [row["explore/score"] for row in logged if "explore/score" in row] == pairs.mean(1).tolist()


def test_a_named_hook_is_stored_and_its_error_saves_the_run(tmp_path):
    with pytest.raises(TypeError, match="unsupported operand"):
        tanken.train("a3c", tmp_path, **SETTINGS, on_metrics="operator:add")
    with pytest.raises(TypeError, match="unsupported operand"):
        tanken.resume(tmp_path)
    assert tanken.load(tmp_path).frames >= 40
    assert tanken.resume(tmp_path, on_metrics="")["state"] == "finished"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"on_metrics": "toys:nothing"}, "Cannot load on_metrics"),
        ({"on_metrics": [].append}, "two arguments"),
        ({"wandb": "project"}, "pip install wandb"),
    ],
)
def test_a_hook_that_cannot_work_is_refused_before_anything_is_written(tmp_path, monkeypatch, settings, message):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(tanken.BadInput, match=message):
        tanken.train("a3c", tmp_path, **SETTINGS, **settings)
    assert not list(tmp_path.iterdir())


def test_wandb_gets_the_settings_and_the_rows_and_no_secret(tmp_path, offline):
    import wandb

    try:
        tanken.train("a3c", "run", **SETTINGS | SECRET_GAME, wandb="my-team/my-project")
    finally:
        wandb.teardown()
    (log,) = (tmp_path / "run/wandb").glob("offline-run-*/*.wandb")
    assert all(word in log.read_bytes() for word in (b"my-team", b"my-project", b"train.lr", b"task/score", b"a3c/"))
    assert b"hush" not in written(tmp_path / "run/wandb")


def test_mlflow_gets_one_run_across_a_resume_and_no_secret(tmp_path, offline):
    from mlflow import MlflowClient

    first = tanken.train("a3c", "run", **SETTINGS | SECRET_GAME, mlflow="my-experiment")
    last = tanken.resume("run", frames=60, train={"lr": 0.01})
    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("my-experiment").experiment_id])
    assert (run.info.status, run.data.params["train.lr"]) == ("FINISHED", "0.001")
    assert run.data.tags["changes"] == f"train.lr=0.01 from {first['frames']} frames"
    history = [(point.step, point.value) for point in client.get_metric_history(run.info.run_id, "task/score")]
    assert sorted(history) == [(status["frames"], status["task_score"]) for status in (first, last)]
    assert b"hush" not in written(tmp_path / "store")

    os.environ["MLFLOW_TRACKING_URI"] = "nonsense://me:hush@place"
    with pytest.raises(tanken.BadInput, match=r"^Cannot use mlflow: (?!.*hush)"):
        tanken.resume("run", frames=80)
