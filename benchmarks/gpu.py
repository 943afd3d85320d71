"""All that needs a GPU, in 25 minutes, with the most important first. `make gpu` runs this.

Each piece has a time limit of under 10 minutes, and can be run alone. Its output is added to one file as it comes, so
a piece that is cut short still leaves what it found.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

ROOT = Path(__file__).parent.parent
MINUTES = {"tests": 6, "bench": 6, "profile": 2, "boxing": 4, "boxing-v3": 4, "montezuma": 3}
SAVING_SECONDS = 20  # that a command gets after it is asked to stop
SCORING_SHARE = 0.15  # of a game's time
GAMES = {
    "boxing": ["dreamer", "game=Boxing", "frames=1e6"],
    "boxing-v3": ["dreamer-v3", "game=Boxing", "frames=1e6"],
    "montezuma": ["explore", "game=MontezumaRevenge"],
}


def commands(piece, run, settings):
    """Each of a piece's commands, with its share of the time."""
    if piece == "tests":
        return [(1, ["pytest", "-m", "gpu", "-v", "-n", "4", "--log-level=INFO", "tests/learner/test_gpu.py"])]
    if piece == "bench":
        return [(1, ["tanken", "bench", "explore", "dreamer", "run", "rainbow", "plan2explore", "batch-50", *settings])]
    if piece == "profile":
        return [(1, ["tanken", "bench", "profile", *settings])]
    train = ["tanken", "train", *GAMES[piece], "dashboard=false", "eval.episodes=0", *settings, "--out", run]
    return [(1 - SCORING_SHARE, train), (SCORING_SHARE, ["tanken", "eval", run, "--episodes", "5"])]


def run_for(seconds, words, say):
    """Whether the command went well. A training that is stopped in time has: it saves, and exits with 0."""
    say(f"$ {shlex.join(words)}")
    began, grace = time.monotonic(), min(SAVING_SECONDS, seconds / 5)
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-u", "-m", *words], cwd=ROOT, **options) as process:

        def kill():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        timers = [threading.Timer(seconds - grace, process.send_signal, [signal.SIGINT])]
        timers += [threading.Timer(seconds, kill)]
        try:
            for timer in timers:
                timer.start()
            for line in process.stdout:
                say(line.rstrip())
            process.wait()
        finally:
            for timer in timers:
                timer.cancel()
            kill()
    took = time.monotonic() - began
    say(f"Exit code {process.returncode} after {took:.0f} s{', at its time limit' * (took >= seconds - grace)}.\n")
    return process.returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="PIECE|KEY=VALUE", help=f"{', '.join(MINUTES)}; by default all")
    parser.add_argument("--out", type=Path, default=Path("runs/gpu.txt"), help="the file of results")
    parser.add_argument("--minutes", type=float, help="the limit of each piece, in place of its own")
    arguments = parser.parse_intermixed_args()
    settings = [word for word in arguments.words if "=" in word]
    pieces = [word for word in arguments.words if "=" not in word] or list(MINUTES)
    if unknown := set(pieces) - set(MINUTES):
        parser.error(f"there is no piece {unknown.pop()}; choose from {', '.join(MINUTES)}")
    if not any(word.startswith("device=") for word in settings):
        settings.append("device=cuda")  # so that a machine without a GPU is refused, and not timed

    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    with arguments.out.open("a", buffering=1) as file, tempfile.TemporaryDirectory() as scratch:

        def say(line):
            print(line, flush=True)
            print(line, file=file)

        failed = []
        for piece in pieces:
            say(f"== {piece}, {datetime.now(UTC):%Y-%m-%d %H:%M} UTC")
            seconds = 60 * (arguments.minutes or MINUTES[piece])
            steps = commands(piece, f"{scratch}/{piece}", settings)
            if not all(run_for(share * seconds, words, say) for share, words in steps):
                failed.append(piece)
        say(f"Failed or cut short: {', '.join(failed) or 'none'}. The results are in {arguments.out}")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
