"""A researcher's edit to the model, made in one place, holds in acting, filtering and imagination, on every path."""

from pathlib import Path

import pytest
import torch
from updates import learner_and_batch, paths, tensors_of

from actors.networks import autoencoder, convolutions, dreamer
from actors.networks.layers import BlockLinear, RMSNorm
from actors.policies import dreamer as policies
from actors.policies.base import Steps
from learner.fast import compiler
from learner.fast.check import Check
from learner.fast.recognition import REWRITTEN_FORWARDS, checksum

LAST = "nn.Conv2d(4 * depth, 8 * depth, 4, stride=2),\n        nn.ELU(),"
FIRST = "nn.Conv2d(channels, depth, 4, stride=2"
EDITS = {  # the changes to the source, and the layer that they make
    "convolution": ({LAST: f"{LAST} nn.Conv2d(8 * depth, 5, 2), nn.ELU(),"}, "encoder.image.layers.8"),
    "padding": ({FIRST: f"{FIRST}, padding=1"}, "encoder.image.layers.0"),
    "cell": (
        {
            "self.scan = ": "self.extra = nn.Sequential(nn.Linear(16, 16), nn.LayerNorm(16)); self.scan = ",
            "self.gru(x, h)": "self.gru(self.extra(x), h)",
        },
        "rssm.extra.0",
    ),
}


def acted(learner, batch):
    """The state after one row."""
    torch.manual_seed(0)
    return learner.policy.act(learner.policy.initial(3), Steps.of(batch.rows[1]), evaluating=True)[1]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_model_trains_on_the_faster_paths_as_it_is_written(edit, monkeypatch):
    file, kind = (dreamer, "RSSM") if edit == "cell" else (convolutions, "ENCODERS")
    (changes, name), source, edited = EDITS[edit], Path(file.__file__).read_text(), {}
    for old, new in changes.items():
        assert source.count(old) == 1
        source = source.replace(old, new)
    exec(source, edited)
    monkeypatch.setattr(policies if edit == "cell" else autoencoder, kind, edited[kind])

    learner, batch = learner_and_batch()
    check = Check(paths(learner, False)[0], tensors_of(learner, batch))
    for for_gpu in (False, True):
        check.verify(paths(learner, for_gpu)[1])
    assert check.exact["model"][f"{name}.weight".replace(".", "/")].any()

    layer, noise, outputs = learner.policy.get_submodule(name), torch.full((5, 3, 4), 0.5), []
    for _ in range(2):
        layer.weight.data.mul_(-30)
        imagined = learner.world.rssm.img_step(torch.ones(3, 32), torch.eye(4)[:3], torch.full((3, 5), 0.5))
        filtered = learner.world.observe(Steps.of(batch.rows), noise).logits
        outputs.append((torch.cat(acted(learner, batch), 1), filtered, imagined))
    assert [not torch.equal(*pair) for pair in zip(*outputs, strict=True)] == [True, True, edit == "cell"]


@pytest.mark.parametrize("kind", REWRITTEN_FORWARDS, ids=lambda kind: kind.__name__)
def test_one_of_our_layers_is_rewritten_until_its_forward_is_edited(kind, monkeypatch):
    assert checksum(kind.forward) == REWRITTEN_FORWARDS[kind], "Change its rewrites to match, and then its checksum."
    forward, calls = kind.forward, []
    monkeypatch.setattr(kind, "forward", lambda *arguments: calls.append(kind) or forward(*arguments))
    monkeypatch.setattr(compiler, "compile_block", lambda block: block)
    learner, batch = learner_and_batch("dreamer-v3" if kind in (BlockLinear, RMSNorm) else "explore")
    counts = []
    for path in paths(learner, for_gpu=True, compiles=True):
        calls.clear()
        path(*tensors_of(learner, batch))
        counts.append(len(calls))
    assert counts[0] == counts[1] > 0


def test_a_hook_on_a_parameter_sees_its_gradient_in_bfloat16():
    (learner, batch), gradients = learner_and_batch(precision="bfloat16"), []
    learner.policy.rssm.img_in.weight.register_hook(gradients.append)
    learner.update(batch)
    assert len(gradients) == 1


def test_a_hook_sees_every_call_while_it_is_there(caplog):
    learner, batch = learner_and_batch()
    learner.update(batch)
    rows = {"gru": [], "actor": []}
    hooks = [
        learner.policy.rssm.gru.linear.register_forward_hook(lambda _, x, y: rows["gru"].append(y.shape[:-1])),
        learner.policy.actor.network.task[0].register_forward_hook(lambda _, x, y: rows["actor"].append(y.shape[:-1])),
    ]
    acted(learner, batch)
    learner.update(batch)
    acting, filtering = [(3,)], [(3,)] * 5
    assert rows == {"gru": acting + filtering + [(2, 15)] * 4, "actor": acting + [(15,)] * 4 + [(4, 15), (15,)]}
    assert caplog.text.count("has a hook") == 1
    for hook in hooks:
        hook.remove()
    learner.update(batch)
    assert len(rows["gru"]) == 10
