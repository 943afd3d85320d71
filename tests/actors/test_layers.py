"""Each fast form of a layer against its plain one: outputs and gradients."""

import pytest
import torch
import torch.nn.functional as F

from actors.policies import convolutions, layers, winograd
from actors.policies.dreamer import Encoder
from actors.policies.layers import MLP, affine, draw, each_on_its_own, elu_, one_hot
from learner.dreamer.world import Decoder


def check_alike(ours, plain, inputs, **tolerance):
    weights = torch.randn_like(plain)
    torch.testing.assert_close(*((y, torch.autograd.grad(y, inputs, weights)) for y in (ours, plain)), **tolerance)


@pytest.mark.parametrize(("side", "kernel"), [(4, 4), (6, 4), (14, 4), (31, 4), (13, 5), (30, 6), (41, 3)])
@pytest.mark.parametrize(("count", "large_channels", "small_channels"), [(1, 1, 2), (3, 24, 7)])
def test_winograds_convolutions_equal_torchs(side, kernel, count, large_channels, small_channels):
    large = torch.randn(count, large_channels, side, side, requires_grad=True)
    weight = torch.randn(small_channels, large_channels, kernel, kernel, requires_grad=True)
    plain = F.conv2d(large, weight, stride=2).permute(0, 2, 3, 1)
    check_alike(winograd.convolve(large.permute(0, 2, 3, 1), weight), plain, [large, weight], atol=2e-3, rtol=1e-4)
    small = torch.randn_like(plain, requires_grad=True)
    plain = F.conv_transpose2d(small.permute(0, 3, 1, 2), weight, stride=2).permute(0, 2, 3, 1)
    check_alike(winograd.deconvolve(small, weight), plain, [small, weight], atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize("shape", [(5,), (300, 257), (3, 8, 9, 9)])
def test_the_elu_kernel_equals_torchs(shape, monkeypatch):
    monkeypatch.setattr(layers, "WORTH_A_KERNEL", 1)
    x = torch.randn(shape) * 10 ** torch.empty(shape).uniform_(-6, 2)
    x = (x.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else x).requires_grad_()
    ours = elu_(x.clone())
    assert ours.grad_fn.name() == "EluBackward"
    torch.testing.assert_close(ours, F.elu(x), atol=0, rtol=1e-6)
    check_alike(ours, F.elu(x), [x])
    extremes = torch.tensor([float("nan"), float("inf"), -float("inf"), 0])
    torch.testing.assert_close(elu_(extremes.clone()), F.elu(extremes), equal_nan=True)


@pytest.mark.parametrize("outputs", [1, 5])
@pytest.mark.parametrize("on_cpu", [True, False])
def test_networks_side_by_side_answer_as_they_do_apart(outputs, on_cpu, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "is_cpu", on_cpu, raising=False)
    networks, x = [MLP(6, [4, 4], outputs) for _ in range(2)], torch.randn(2, 3, 7, 6)[:, :-1]
    parameters = [torch.nn.init.normal_(p) for network in networks for p in network.parameters()]
    apart = torch.stack([network(own) for network, own in zip(networks, x, strict=True)])
    check_alike(each_on_its_own(networks, x), apart, parameters, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("channels", "depth", "on_cpu"), [(1, 5, False), (3, 5, False), (3, 5, True), (1, 2, True)])
def test_the_reshaped_convolutions_and_their_gradients_equal_the_plain_ones(monkeypatch, channels, depth, on_cpu):
    monkeypatch.setattr(torch.Tensor, "is_cpu", on_cpu, raising=False)
    for name, value in {"WINOGRAD_CHANNELS": 4, "CACHED_PIXELS": 2 * depth}.items():
        monkeypatch.setattr(convolutions, name, value)
    encoder, decoder = Encoder(channels, depth), Decoder(32 * depth, depth, channels)
    parameters = [torch.nn.init.normal_(p, std=0.1) for p in [*encoder.parameters(), *decoder.parameters()]]
    image = torch.randint(256, (3, 64, 64, channels), dtype=torch.uint8)
    x = image.permute(0, 3, 1, 2) / 255 - 0.5
    for layer in encoder.convolutions:
        x = F.elu(layer(x))
    x = decoder.dense(x.permute(0, 2, 3, 1).flatten(1))[:, :, None, None]
    for place, layer in enumerate(decoder.convolutions):
        x = layer(F.elu(x) if place else x)
    check_alike(decoder(encoder(image)), x.permute(0, 2, 3, 1), parameters, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("rest", [0, 5])
def test_the_gathered_product_equals_the_dense_one(rest):
    x = torch.cat([one_hot(torch.randint(4, (6, 3)), 4, torch.float32).flatten(1), torch.randn(6, rest)], 1)
    x[2] = 0
    layer = torch.randn(12 + rest, 7, requires_grad=True), torch.randn(7, requires_grad=True)
    check_alike(affine(x, layer, (3, 4)), affine(x, layer), layer)


def test_draws_follow_their_probabilities():
    probs = torch.tensor([0.0, 0.1, 0.0, 0.6, 0.3])
    counts = draw(probs.expand(20_000, -1), torch.rand(20_000)).bincount()
    torch.testing.assert_close(counts / 20_000, probs, atol=0, rtol=0.06)
