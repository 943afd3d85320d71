"""tanken's A3C beside the usual loop, with the same network on the same cores."""

import time
from typing import Any

import numpy as np
import psutil
import torch
import torch.multiprocessing as multiprocessing

from actors.envs.environment import Environment
from actors.envs.task import Task, find_task
from actors.networks.distributions import Categorical
from actors.policies.a3c import A3CPolicy
from actors.policies.base import Steps
from configs.a3c import A3CSettings
from configs.load import adjust, load
from replay.record import RolloutStats
from tanken.algorithms import make_learner
from tanken.bench.parts import round_seconds
from tanken.bench.runs import steady_rates
from tanken.bench.timing import Figures, Overrides

SECONDS = 15


def usual_worker(settings: A3CSettings, task: Task, shared: Any, seed: int, together: Any, rates: Any) -> None:
    """One environment in float32: a backward pass through separate forward passes, then a step in shared memory."""
    torch.set_num_threads(1)
    env, policy, stats = (
        Environment(settings, task, np.random.default_rng(seed)),
        A3CPolicy(settings, task),
        RolloutStats(),
    )
    state, rows = policy.initial(1), [env.step(0, stats)]
    together.wait()
    began = time.perf_counter()
    while (seconds := time.perf_counter() - began) < SECONDS:
        policy.load_state_dict(shared.policy.state_dict())
        state, rows, outputs = tuple(part.detach() for part in state), rows[-1:], []
        for _ in range(settings.chunk):
            steps = Steps.of(np.array(rows[-1:], task.row))
            encoded = policy.network.encode(steps.image, steps.vector)
            state = policy.network.lstm_step(state, encoded.lstm_input, steps.first)
            actions = policy.network.actor(state[0])
            outputs.append((actions.logits, encoded.value, encoded.variance))
            rows.append(env.step(int(actions.detach().sample(torch.rand(1)).argmax()), stats))
        steps = Steps.of(np.array(rows, task.row)[:, None])
        logits, value, variance = map(torch.stack, zip(*outputs, strict=True))
        with torch.no_grad():
            bootstrap = policy.network.encode(steps.image[-1], steps.vector[-1]).value[None]
        policy.zero_grad()
        policy.loss_of(Categorical(logits), torch.cat([value, bootstrap]), variance, steps)[0].backward()
        for ours, theirs in zip(policy.parameters(), shared.policy.parameters(), strict=True):
            theirs.grad = ours.grad
        shared.optimizer.step()
    rates[seed] = stats.frames / seconds


def usual_frame_rate(settings: Any) -> float:
    task, context = find_task(settings), multiprocessing.get_context("spawn")
    shared = make_learner(adjust(settings, {"envs_per_worker": 1}), task).share_memory()
    together, rates = context.Barrier(settings.workers), torch.zeros(settings.workers).share_memory_()
    workers = [
        context.Process(target=usual_worker, args=(settings, task, shared, seed, together, rates), daemon=True)
        for seed in range(settings.workers)
    ]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
        if worker.exitcode:
            raise RuntimeError("a worker of the usual loop failed")
    return float(rates.sum())


def against_the_usual_loop(overrides: Overrides) -> Figures:
    cores = psutil.cpu_count() or 1
    short = {"workers": cores, "frames": 50_000 * cores, "log_seconds": 1, "eval.episodes": 0}
    settings = load("a3c-variance", {**short, **overrides})
    ours, usual = steady_rates(settings).frames, usual_frame_rate(settings)
    yield "a3c_frames_per_second", round(ours)
    yield "a3c_usual_frames_per_second", round(usual)
    yield "a3c_speedup", round(ours / usual, 2)

    # A lone worker has a core to itself. All of its time beyond playing goes to moving weights and gradients, or to
    # waiting while its gradient is applied.
    lone = steady_rates(adjust(settings, {"workers": 1, "frames": settings.frames // settings.workers}))
    yield "a3c_transport_share", round(1 - lone.updates * round_seconds(settings), 3)
