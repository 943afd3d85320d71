"""`tanken eval`: plays whole episodes from a checkpoint, repeatably for a seed."""

from contextlib import ExitStack, closing
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from actors.worker import Assignment, Evaluator
from configs.errors import BadInput
from configs.load import adjust, show
from replay.channel import Writer
from tanken.algorithms import ALGORITHMS
from tanken.evaluation.agent import Agent
from tanken.stats import interval

MAX_EPISODES = 1000


def evaluate(agent: Agent, episodes: int, seed: int, video: Path | None) -> dict[str, Any]:
    if not 1 <= episodes <= MAX_EPISODES or seed < 0:
        raise BadInput(f"Give 1 to {MAX_EPISODES} episodes, and a seed of 0 or more.")
    settings = adjust(agent.settings, {"eval.episodes": episodes})
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(1)  # more only wait for each other on such small batches, and would change the rounding
        watch = None
        if video is not None:
            from tanken.evaluation.video import recording

            watch = stack.enter_context(recording(agent, video))
        assignment = Assignment(settings, agent.task, ALGORITHMS[settings.algorithm].policy, Writer())
        evaluator = stack.enter_context(closing(Evaluator(assignment, seed, agent.evaluating, watch)))
        played = evaluator.play(agent.policy.export(agent.policy.version)).episodes
    scores = [episode.score for episode in played]
    return {
        "scores": scores,
        "mean": fmean(scores),
        "interval": interval(scores),
        "truncated": sum(episode.truncated for episode in played),
        "policy": "task" if agent.evaluating else "explore",
        "frames": agent.frames,
        "unit": agent.task.unit,
        "checkpoint": agent.checkpoint.name,
        "changed": agent.changed,
    }


def describe_mean(result: dict[str, Any]) -> str:
    ends = " (95% interval {:,.2f} to {:,.2f})".format(*result["interval"]) if result["interval"] else ""
    return f"{result['mean']:,.2f}{ends}"


def describe_changes(changed: dict[str, Any]) -> str:
    return " with " * bool(changed) + ", ".join(f"{name}={show(value)}" for name, value in changed.items())


def print_result(result: dict[str, Any]) -> None:
    who = f"The {result['policy']} policy at {result['frames']:,} {result['unit']}"
    print(f"{who} scores {describe_mean(result)}{describe_changes(result['changed'])}.")
    print("Scores:", *(f"{score:.10g}" for score in result["scores"]))
    if result["truncated"]:
        print(f"{result['truncated']} of the episodes ended at the time limit.")
