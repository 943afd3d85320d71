"""workers=auto."""

import pytest

from configs.load import PRESETS, load
from replay.record import row_type
from replay.sizing import check_fit
from tanken.training.resources import with_workers_chosen

ROW = row_type((64, 64, 1))


def test_presets_with_a_replay_choose_their_workers():
    fixed = {name: workers for name in PRESETS if (workers := load(name).model_dump()["workers"]) != "auto"}
    assert fixed == {"demo": 1, "a3c-attention-paper": 32, "a3c-variance-paper": 32}


@pytest.mark.parametrize(
    ("on_gpu", "cores", "workers"),
    [(True, 64, 12), (True, 8, 6), (True, 2, 1), (True, 0, 12), (False, 2, 1), (False, 16, 2), (False, 128, 4)],
)
def test_the_number_follows_the_device_and_the_cores(on_gpu, cores, workers):
    assert with_workers_chosen(load("explore"), ROW, on_gpu, cores).workers == workers


@pytest.mark.parametrize("changes", [{"replay.capacity": 3500}, {"replay.max_gb": 0.015}])
def test_it_is_never_more_than_the_replay_serves(changes):
    settings = with_workers_chosen(load("explore", changes), ROW, on_gpu=True, cores=64)
    assert settings.workers == 3
    check_fit(settings, ROW, free_bytes=1e12)
