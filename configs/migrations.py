"""The one place where what earlier versions stored is brought up to date, each time that it is read.

A new setting needs a row in FORMER_VALUES. A change to a checkpoint's names or shapes raises FORMAT, and needs a step
in STEPS. The tests open the runs that each release wrote.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from configs.errors import BadInput

FORMAT = 3

State = dict[str, Any]

# The value that a setting had in runs from before it existed.
FORMER_VALUES: dict[str, dict[str, Any]] = {
    "all": {
        "env.kwargs": {},
        "env.wrappers": [],
        "env.mode": -1,
        "env.difficulty": -1,
        "env.fresh_noise": False,
        "on_metrics": "",
        "wandb": "",
        "mlflow": "",
    },
    "dreamer": {
        "replay.recent": 0.0,
        "replay.rewarded": 0.0,
        "explorer.centre_bonus": False,
        "explorer.normalise_bonus": False,
        "explorer.normalise_advantage": False,
        "explorer.entropy": 0.03,
        "explorer.novelty_of_prior": False,
        "eval.mode": True,
        "model.rssm_units": 0,
        "model.head_layers": 0,
        "model.prior_layers": 1,
        "model.mixture": 1,
        "model.blocks": 0,
        "model.convolutions": "v2",
        "model.init": "glorot",
        "model.standardise": False,
        "model.backgrounds": 0,
        "model.outline": False,
        "model.norm": "none",
        "model.unimix": 0.0,
        "model.two_hot": False,
        "train.context": 0.0,
        "train.actor_critic": "v2",
        "train.replay_critic": 0.3,
        "train.value_gradient": False,
        "train.free_nats": 0.0,
        "train.image_scale": 1.0,
        "train.optimizer": "adam",
        "train.eps": 1e-5,
        "init_from": "",
        "init_replay": False,
        "train.imitation": 0.0,
        "replay.lead": 0,
        "replay.hard": 0.0,
        "bonus.batch": 0,
        "bonus.size": 42,
        "explorer.target_entropy": 0.0,
        "explorer.hold": 0.0,
        "explorer.game_reward": 1.0,
    },
    "a3c": {
        "model.local": False,
        "model.variance_start": 1.0,
        "train.gate_cost": 0.0,
        "train.beta": 0.0,
        "train.weight_policy": False,
        "train.damp_stale": False,
        "train.merge": False,
    },
    "rainbow": {"model.duelling": False, "model.standardise": False},
}


def upgrade_settings(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored run's settings, by dotted name, with those that it does not name as they were then."""
    former = FORMER_VALUES["all"] | FORMER_VALUES.get(str(stored.get("algorithm")), {})
    if "env.as_bytes" not in stored and "game" in stored:
        stored = stored | _game_of_format_1(str(stored["game"]), stored.get("env.size", 64))
        if (stored.get("algorithm"), stored.get("env.reward")) == ("a3c", "clip"):
            stored |= {"env.reward": "auto"}  # the same on a screen, and what the presets now say
    return stored | {name: value for name, value in former.items() if name not in stored}


def _game_of_format_1(game: str, size: int) -> dict[str, Any]:
    """Every game's image became bytes of env.size, and an Atari game came before an id of a like name."""
    from configs.games import find_layout, find_rom  # late, since the emulator is slow to import

    is_ours = find_rom(game) or find_layout(game, 0) is not None
    values = {"env.as_bytes": not is_ours, "env.size": 0, "env.atari_size": size}
    return values | ({"game": f"ale_py:{game}"} if find_rom(game) and re.fullmatch(r"\w+-v[0-35-9]", game) else {})


def upgrade_checkpoint(state: State, written_as: int, settings: State) -> State:
    """Any parts of a checkpoint, in today's format. `settings` are those that the checkpoint holds."""
    if written_as > FORMAT:
        raise BadInput(f"A checkpoint has format {written_as}, and this tanken reads up to {FORMAT}. Upgrade tanken.")
    for step in range(written_as, FORMAT):
        state = STEPS[step](state, settings)
    return state


class Move(NamedTuple):
    """Replaces a pattern in the names of a learner's tensors and of their optimisers' moments."""

    pattern: str
    replacement: str | Callable[[re.Match], str]
    reshape: Callable[[Any], Any] = lambda tensor: tensor


def _transposed(tensor: Any) -> Any:
    return tensor.T if tensor.ndim == 2 else tensor


# Dense weights became torch's, [outputs, inputs], and a sequence of layers now numbers its activations too.
MOVES_FROM_1 = {
    "dreamer": [
        Move(r"\.layers\.(\d+)", lambda match: f".{2 * int(match[1])}", _transposed),
        Move(r"encoder\.convolutions\.(\d)", lambda match: f"encoder.image.layers.{2 * int(match[1])}"),
        Move(r"decoder\.convolutions\.(\d)", lambda match: f"decoder.image.layers.{2 * int(match[1]) + 2}"),
        Move(r"decoder\.dense", "decoder.image.layers.0", _transposed),
        Move(r"rssm\.entry_action", "rssm.action_in.weight", _transposed),
        Move(r"rssm\.entry", "rssm.img_in", _transposed),
        Move(r"rssm\.gates", "rssm.gru.linear", _transposed),
        Move(r"rssm\.gain", "rssm.gru.norm.weight"),
        Move(r"rssm\.shift", "rssm.gru.norm.bias"),
        Move(r"rssm\.mix_image\.weight", "rssm.embed_in.weight", _transposed),
        Move(r"rssm\.mix_image\.bias", "rssm.obs_out.bias"),
        Move(r"rssm\.mix", "rssm.obs_out.weight", _transposed),
        Move(r"rssm\.posterior", "rssm.posterior.network", _transposed),
        Move(r"heads\.prior", "heads.rssm.prior.network"),
        Move(r"heads\.(reward|discount)", r"heads.heads.\1"),
        Move(r"^heads\.rssm", "policy.rssm"),
        Move(r"^heads", "world"),
        Move(r"^optimizers\.model\.heads", "optimizers.model"),
        Move(r"^policy\.actors", "policy.actor.network"),
        Move(r"^critics\.(\w+)\.fast", r"actor_critic.critic.network.\1"),
        Move(r"^critics\.(\w+)\.slow", r"actor_critic.slow_critic.network.\1"),
        Move(r"^critics\.(\w+)\.rescaler", r"actor_critic.normalisers.\1"),
        Move(r"_critic\.fast", "_critic"),
        Move(r"^bonus\.rescaler", "bonus.rescale"),
    ],
    "a3c": [
        Move(r"\.logits", ".actor.network"),
        Move(r"\.(context|local_heads|context_heads|lstm_input|actor)\b", r"\g<0>", _transposed),
        Move(r"^(policy|optimizer)\.(?!skipped)", r"\1.network."),
    ],
}
SHARED_SINCE_2 = {
    "policy.encoder.": "world.encoder.",
    "policy.rssm.": "world.rssm.",
    "policy.actor.": "actor_critic.actor.",
}


def _from_format_1(state: State, settings: State) -> State:
    for pool in state.keys() & {"collectors", "evaluators"}:
        state[pool]["started"] = state[pool].pop("lives")
    if "learner" in state and (moves := MOVES_FROM_1.get(settings["algorithm"])):
        has_users_bonus = ":" in settings.get("bonus", {}).get("kind", "")
        kept = ("bonus.networks.", "optimizers.bonus_") if has_users_bonus else ()
        learner = dict(_moved(name, x, [] if name.startswith(kept) else moves) for name, x in state["learner"].items())
        for old, alias in SHARED_SINCE_2.items():
            learner |= {alias + name.removeprefix(old): x for name, x in learner.items() if name.startswith(old)}
        state["learner"] = learner
    return state


def _moved(name: str, tensor: Any, moves: list[Move]) -> tuple[str, Any]:
    """An optimiser names a moment `path/to/parameter:moment`."""
    new = name.replace("/", ".")
    for move in moves:
        new, matches = re.subn(move.pattern, move.replacement, new)
        tensor = move.reshape(tensor) if matches else tensor
    if moment := re.fullmatch(r"(optimizer\.|optimizers\.\w+\.)(.*:\w+)", new):
        new = moment[1] + moment[2].replace(".", "/")
    return new, tensor


def _from_format_2(state: State, settings: State) -> State:
    if "learner" in state and settings["algorithm"] == "rainbow":  # it may now have several bonuses
        state["learner"] = {re.sub(r"^bonus\.", "bonus.0.", name): x for name, x in state["learner"].items()}
    if "learner" in state and settings["algorithm"] == "a3c":
        zero = state["learner"]["optimizer.skipped"].float() * 0
        state["learner"] |= {f"policy.returns.{name}": zero.clone() for name in ("mean", "variance", "count")}
    return state


STEPS = {1: _from_format_1, 2: _from_format_2}  # by the format that each one reads
