import time

from replay.record import RolloutStats
from tanken.training.progress import Progress


def test_a_first_update_that_compiles_for_minutes_slows_no_rate(monkeypatch):
    clock = [0]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])
    progress = Progress(None)

    def play(seconds):
        for _ in range(seconds):
            clock[0] += 1
            progress.add(RolloutStats(frames=100), 0, workers=1)

    play(3)
    clock[0] += 120
    progress.add_update()
    assert progress.metrics()["speed/updates_per_second"] == 0  # so the time left is unknown, and not days
    play(4)
    progress.add_update()
    row = progress.metrics()
    assert (row["speed/frames_per_second"], row["speed/updates_per_second"], row["seconds"]) == (100, 0.25, 127)
