"""What a CUDA graph and the compiler ask of an update, and the check of a path, as far as a CPU can show them."""

import copy
import logging
from collections import defaultdict

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from updates import UPDATES, OnlyOnDevice, learner_and_batch, paths, tensors_of

import tanken
from actors.networks.layers import Scan
from learner.fast import compiler, convolutions
from learner.fast.accelerator import first_sound
from learner.fast.check import Check, Disagreement
from learner.fast.paths import restoring
from learner.fast.scan import DeferredScan
from tanken.bench.operations import without_values


class Normalised(tanken.LatentBonus):
    """Its loss reads a buffer, and then writes it."""

    def __init__(self, size, actions):
        super().__init__(size, actions)
        self.model = nn.Linear(size.features, 4)
        self.register_buffer("scale", torch.tensor(0.01))

    def reward(self, steps):
        return self.model(steps.after).float().square().mean(-1)

    def loss(self, steps, kl):
        error = self.reward(steps)
        scaled = error / (self.scale + 1e-6)
        self.scale.copy_(0.5 * self.scale + 0.5 * error.detach().mean())
        return scaled


class Following(Normalised):
    """Its loss moves a network that its reward reads."""

    def __init__(self, size, actions):
        super().__init__(size, actions)
        self.follower = copy.deepcopy(self.model).requires_grad_(False)

    def reward(self, steps):
        return (self.model(steps.before) - self.follower(steps.after)).float().square().mean(-1)

    def loss(self, steps, kl):
        self.follower.weight.data.lerp_(self.model.weight.data, 0.1)
        return self.reward(steps)


STATEFUL = [("explore", {"bonus__kind": f"{__name__}:{name}"}) for name in ("Normalised", "Following")]


def tensors(module):
    return {name: value.clone() for name, value in module.state_dict().items() if torch.is_tensor(value)}


@pytest.mark.parametrize(("preset", "changes"), UPDATES)
def test_an_update_exchanges_nothing_with_the_host(preset, changes):
    learner, batch = learner_and_batch(preset, **changes)
    without_values(learner)
    on_device, (_, path) = [tensor.to("meta") for tensor in tensors_of(learner, batch)], paths(learner, for_gpu=True)
    with OnlyOnDevice():
        results = list(path(*on_device).values())
    assert len(results) > 3
    assert all(result.is_meta and not result.requires_grad for result in results)


@pytest.fixture
def traced(monkeypatch):
    """The graphs of the blocks. They are traced and split into two passes as for a GPU, but made into no kernels."""
    graphs = []

    def backend(graph, example):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager_decomp_partition")(graph, example)

    torch._dynamo.reset()
    monkeypatch.setattr(
        compiler, "compile_block", lambda f: torch.compile(f, dynamic=False, fullgraph=True, backend=backend)
    )
    with torch._inductor.config.patch(fallback_random=True):
        yield graphs


def compiled_and_checked(preset, **changes):
    learner, batch = learner_and_batch(preset, **changes)
    (plain, compiled), inputs = paths(learner, for_gpu=True, compiles=True), tensors_of(learner, batch)
    check = Check(plain, inputs)
    with restoring(learner):
        compiled(*inputs)  # eagerly
    check.verify(compiled)
    return lambda: compiled(*inputs)


def distinct(updates):
    """Presets that differ only in their numbers are traced alike."""
    found = {}
    for preset, changes in updates:
        learner, _ = learner_and_batch(preset, env__noisy_action=False, **changes)
        found.setdefault(repr(learner), (preset, changes))
    return list(found.values())


@pytest.mark.compiler
@pytest.mark.parametrize(("preset", "changes"), distinct(UPDATES))
def test_every_block_compiles_whole_and_once_and_computes_the_same(preset, changes, traced):
    update = compiled_and_checked(preset, **changes)
    first = len(traced)
    update()
    assert 0 < first == len(traced) <= 8  # none for each step of a loop, and none while a graph is recorded


@pytest.mark.inductor
@pytest.mark.parametrize(
    ("preset", "changes"), [("explore", {"precision": "bfloat16"}), ("explore", {}), ("rainbow-noisy", {}), STATEFUL[0]]
)
def test_the_compilers_kernels_compute_the_same(preset, changes):
    compiled_and_checked(preset, **changes)


@pytest.mark.compiler
@pytest.mark.parametrize(("preset", "changes"), STATEFUL)
def test_a_loss_that_writes_its_state_is_not_compiled_and_so_is_right(preset, changes, traced):
    learner, batch = learner_and_batch(preset, **changes)
    learner.accelerator.update = learner.accelerator.update._replace(
        blocks=[learner.bonus.losses], networks=nn.Module()
    )
    plain, guarded = paths(learner, for_gpu=True, compiles=True)
    Check(plain, tensors_of(learner, batch)).verify(guarded)
    assert not traced


@pytest.mark.parametrize(("preset", "changes"), [("explore", {}), *STATEFUL])
def test_the_two_streams_never_write_what_the_other_touches(preset, changes):
    uses, stream, held = defaultdict(set), ["before"], []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            for argument, given in zip(operation._schema.arguments, args, strict=False):
                writes = bool(argument.alias_info and argument.alias_info.is_write)
                for tensor in filter(torch.is_tensor, tree_leaves(given)):
                    held.append(tensor)  # so that no address is used twice
                    uses[tensor.untyped_storage().data_ptr()].add((stream[0], writes))
            return operation(*args, **kwargs or {})

    def beside(work, *arguments):
        stream[0] = "side"
        result = work(*arguments)
        stream[0] = "main"
        return result

    learner, batch = learner_and_batch(preset, **changes)
    path = paths(learner, for_gpu=True)[1]
    path.beside = beside
    with path.rewrites.applied(), Watch():
        learner.backward(path, *tensors_of(learner, batch))
    shared = [own for own in uses.values() if {"side", "main"} <= {name for name, _ in own}]
    assert len(shared) > 5
    assert not any(writes for own in shared for name, writes in own if name != "before")


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("for_gpu", [False, True], ids=["cpu", "gpu"])
@pytest.mark.parametrize("preset", ["explore", "rainbow"])
def test_the_check_passes_rounding_and_changes_nothing(preset, for_gpu, precision):
    learner, batch = learner_and_batch(preset, precision=precision)
    for _ in range(5):
        learner.update(batch)
    before, addresses, random = tensors(learner), [p.data_ptr() for p in learner.buffers()], torch.get_rng_state()
    plain, rewritten = paths(learner, for_gpu)
    assert first_sound({"it": lambda: rewritten}, plain, tensors_of(learner, batch))[1] is rewritten
    torch.testing.assert_close(tensors(learner), before, atol=0, rtol=0)
    assert addresses == [buffer.data_ptr() for buffer in learner.buffers()]
    assert torch.equal(random, torch.get_rng_state())


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_check_finds_one_layer_whose_gradient_is_a_third_too_large(precision, monkeypatch):
    def wrong(layer, x, right=convolutions.convolve_patches):
        y = right(layer, x)
        y.register_hook(lambda gradient: gradient * (4 / 3 if layer.in_channels == 1 else 1))
        return y

    monkeypatch.setattr(convolutions, "convolve_patches", wrong)
    learner, batch = learner_and_batch("explore-paper", precision=precision, model__depth=4, env__as_bytes=True)
    plain, rewritten = paths(learner, for_gpu=True)
    with pytest.raises(Disagreement, match=r"gradient of model/encoder/image/layers/0/\w+ is 3\d% off"):
        Check(plain, tensors_of(learner, batch)).verify(rewritten)


def test_a_compiler_that_fails_costs_one_line_and_the_next_path_trains(caplog, monkeypatch):
    def backend(graph, example):
        raise OSError("no C compiler\nand pages of advice")

    monkeypatch.setattr(compiler, "compile_block", lambda block: torch.compile(block, backend=backend))
    learner, batch = learner_and_batch()
    (plain, compiled), eager, before = paths(learner, True, compiles=True), paths(learner, True)[1], tensors(learner)
    candidates = {"one": lambda: compiled, "two": lambda: 1 / 0, "three": lambda: eager}
    assert first_sound(candidates, plain, tensors_of(learner, batch)) == ("three", eager)
    (record,) = (record for record in caplog.records if record.levelno > logging.INFO)
    assert record.getMessage() == (
        "Training on three, which is slower: one failed (no C compiler); two failed (division by zero)."
    )
    torch.testing.assert_close(tensors(learner), before, atol=0, rtol=0)
    assert all(parameter.grad is None for parameter in learner.parameters())
    assert not any("forward" in vars(module) for module in learner.modules())


def test_when_every_faster_path_disagrees_the_plain_one_trains(caplog, monkeypatch):
    monkeypatch.setattr(DeferredScan, "__call__", lambda _, *arguments: [2 * x for x in Scan()(*arguments)])
    learner, batch = learner_and_batch(precision="bfloat16")
    learner.update(batch)
    assert "Training on the plain update, which is slower: the eager update failed (its gradient of" in caplog.text
