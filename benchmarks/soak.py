"""Scales a run and kills its parts at random, then accounts for every step.

    python benchmarks/soak.py [--minutes 20] [--seed 0]

The environment stamps each row and keeps its own count of steps on disk, so the count outlives a killed worker.
"""

import argparse
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil

sys.path.append(str(Path(__file__).parent.parent / "tests"))

import toys
from helpers import Running, check_every_step_once, eventually, is_alive, saved, tanken, words

CHUNK, ENVS = 64, 2
EVENTS = {
    "scale": 6,
    "kill a worker": 4,
    "freeze a worker": 2,
    "kill Redis": 2,
    "stall Redis": 2,
    "kill the learner": 1,
}


def megabytes(processes):
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return round(total / 1e6)


def settled(run, without=None):
    def complete(status):
        return len({worker["pid"] for worker in status["workers"]} - {without}) == status["workers_wanted"]

    return run.until(lambda status: status["workers_wanted"] and complete(status))


def soak(out, minutes, rng, stack):
    """Returns how often each event happened, its slowest recovery in seconds, and the steps that resumes rewound."""
    changes = {
        "replay__capacity": 10**7,
        "replay__max_gb": 1,
        "replay__steps_per_update": 32,
        "checkpoint__seconds": 20,
    }
    settings = words(frames=10**12, workers=2, chunk=CHUNK, envs_per_worker=ENVS, env__reward="raw", **changes)
    run = stack.enter_context(Running(out, "train", *settings, "--out", out))
    counts, slowest, began = Counter(), Counter(), time.monotonic()
    rewound = 0  # steps taken in after the last checkpoint of a killed learner
    status = settled(run)
    while time.monotonic() < began + 60 * minutes:
        time.sleep(rng.uniform(5, 15))
        (event,), victim, start = rng.choices(list(EVENTS), list(EVENTS.values())), None, time.monotonic()
        if event == "scale":
            tanken("scale", out, wanted := rng.randint(1, 4))
            run.until(lambda status, wanted=wanted: status["workers_wanted"] == wanted)
        elif event.endswith("worker"):
            victim = rng.choice(status["workers"])["pid"]
            os.kill(victim, signal.SIGKILL if event == "kill a worker" else signal.SIGSTOP)
        elif event == "kill Redis":
            run.redis().kill()
        elif event == "stall Redis":
            (server := run.redis()).suspend()
            time.sleep(10)
            server.resume()
        else:
            family = run.family()
            run.process.kill()
            run.process.wait()
            eventually(lambda family=family: not any(map(is_alive, family)))
            rewound += max(0, run.folder.status()["frames"] - saved(out, "progress")["progress"]["frames"])
            (out / "status.json").unlink()  # it lists the dead workers
            run = stack.enter_context(Running(out, "resume", out))
        settled(run, without=victim)
        counts[event] += 1
        slowest[event] = max(slowest[event], time.monotonic() - start)
        run.goes_on()
        status, family = settled(run), run.family()
        memory = f"learner {megabytes(family[:1])} MB, Redis {megabytes([run.redis()])} MB, all {megabytes(family)} MB"
        minute = (time.monotonic() - began) / 60
        print(f"{minute:5.1f} min  {event:17} {status['workers_wanted']} workers {status['frames']:9,} steps  {memory}")
    tanken("stop", out)
    return counts, slowest, rewound


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        out, ledger = Path(scratch, "run"), Path(scratch, "ledger")
        ledger.mkdir()
        os.environ["TOYS_LEDGER"] = str(ledger)
        counts, slowest, rewound = soak(out, options.minutes, random.Random(options.seed), stack)

        rows = check_every_step_once(out)  # in order, unshifted, none twice, and as many as were counted
        kept = Counter(toys.stamps(rows)["identity"][~rows["first"]].tolist())
        played = {int(path.name): int(np.fromfile(path, np.int64)[0]) for path in ledger.iterdir()}
        for event, count in counts.items():
            print(f"{event}: {count} times, back to full size within {slowest[event]:.0f} s")
        counted = saved(out, "progress")["progress"]["frames"]
        lost = sum(played.values()) - kept.total()
        print(f"{counted:,} steps were counted, and each is stored once.")
        print(f"{lost:,} were played and lost: {rewound:,} rewound to a checkpoint, and {lost - rewound:,} in flight.")


if __name__ == "__main__":
    main()
