"""`tanken bench`: speed on this machine, at full size unless settings say otherwise."""

import platform
from collections.abc import Callable
from functools import partial

import psutil
import torch

from configs.errors import BadInput, suggest
from learner.fast.device import choose_device
from tanken.bench import a3c, gradients, operations, parts, redis_load, runs, waits
from tanken.bench.timing import Figures, Overrides

CASES: dict[str, Callable[[Overrides], Figures]] = {
    "dreamer": partial(parts.update, "dreamer", "dreamer", {}),
    "explore": partial(parts.update, "explore", "explore", {}),
    "plan2explore": partial(parts.update, "plan2explore", "explore", {"bonus.kind": "plan2explore"}),
    "batch-50": partial(parts.update, "batch_50", "explore", {"batch": 50}),
    "operations": operations.count,
    "profile": parts.profile,
    "small": partial(parts.update, "small", "explore-small", {}),
    "observations": parts.observations,
    "worker": parts.worker,
    "replay": partial(redis_load.sampling, "replay", "dreamer"),
    "run": runs.dreamer,
    "scaling": runs.scaling,
    "checkpoint": waits.checkpoint,
    "commands": waits.commands,
    "a3c": a3c.against_the_usual_loop,
    "gradients": gradients.intake,
    "rainbow": parts.rainbow,
    "rainbow-replay": partial(redis_load.sampling, "rainbow", "rainbow"),
    "rainbow-run": runs.rainbow,
    "bonuses": parts.frame_bonuses,
    "intake": redis_load.intake,
}


def measure(cases: list[str], overrides: Overrides) -> Figures:
    for case in cases:
        if case not in CASES:
            raise BadInput(f"There is no case '{case}'. " + suggest(case, CASES, f"Choose from {', '.join(CASES)}."))
    device = choose_device(str(overrides.get("device", "auto")))
    yield "device", torch.cuda.get_device_name(device) if device.type == "cuda" else f"{platform.machine()} CPU"
    yield "cores", psutil.cpu_count()
    yield "torch", str(torch.__version__)
    threads = torch.get_num_threads()
    for case in cases or CASES:
        torch.set_num_threads(threads)  # whatever the last case chose
        yield from CASES[case](overrides)
