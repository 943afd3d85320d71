"""Run folders that released versions wrote must open, whole, for ever. Each archive holds tiny runs on Pong."""

import tarfile

import pytest
import torch
from helpers import TESTS, lines, saved, stored

import tanken


@pytest.mark.parametrize("archive", sorted((TESTS / "released").glob("*.tar.xz")), ids=lambda path: path.name)
@pytest.mark.parametrize("name", ["explore", "a3c-variance", "rainbow"])
def test_a_released_run_is_read_evaluated_and_resumed(tmp_path, archive, name):
    with tarfile.open(archive) as files:
        files.extractall(tmp_path, filter="data")
    run = tmp_path / name
    (row,) = tanken.results(run)
    assert (row["state"], row["task_score"]) == ("finished", lines(run / "episodes.jsonl")[-1]["score"])
    assert tanken.evaluate(run, episodes=1)["frames"] == row["frames"]

    before, logged = saved(run, "learner")["learner"], lines(run / "metrics.jsonl")
    chunks = stored(run)[0] if (run / "replay").exists() else None
    rates = [f"train.{part}_lr" for part in ("model", "actor", "critic")] if name == "explore" else ["train.lr"]
    status = tanken.resume(run, frames=1000, **dict.fromkeys(rates, 1e-12))
    assert status["updates"] > before["_extra_state"]
    after = saved(run, "learner")["learner"]
    assert after.keys() == before.keys()
    for key in (key for key in before if key.startswith("policy.")):
        torch.testing.assert_close(after[key], before[key], atol=1e-4, rtol=1e-3)
    assert lines(run / "metrics.jsonl")[: len(logged)] == logged
    assert chunks is None or stored(run)[0][: len(chunks)] == chunks
