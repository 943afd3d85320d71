"""Rainbow's network."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actors.envs.task import Task
from actors.networks.scaling import Inputs
from configs.rainbow import RainbowSettings

VECTOR_UNITS = 128


class NatureConvolutions(nn.Module):
    """DQN's three convolutions, with TensorFlow's SAME padding: 7,744 features of an 84x84 image."""

    def __init__(self, shape: Sequence[int], depth: int) -> None:
        super().__init__()
        (*sides, channels), self.layers, self.paddings = shape, nn.ModuleList(), []
        for width, kernel, stride in ((depth, 8, 4), (2 * depth, 4, 2), (2 * depth, 3, 1)):
            (top, below), (left, right) = (divmod(-side % stride + kernel - stride, 2) for side in sides)
            self.layers.append(nn.Conv2d(channels, width, kernel, stride, padding=(top, left)))
            self.paddings.append((0, right, 0, below))  # more, after the image
            sides, channels = [math.ceil(side / stride) for side in sides], width
        self.outputs = math.prod(sides) * channels
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, x: Tensor) -> Tensor:
        """Features [N, outputs] of images [N, height, width, channels]."""
        x = x.permute(0, 3, 1, 2)
        for layer, more in zip(self.layers, self.paddings, strict=True):
            x = F.relu_(layer(F.pad(x, more) if any(more) else x))
        return x.permute(0, 2, 3, 1).flatten(1)


class NoisyLinear(nn.Linear):
    """Factorised Gaussian noise, drawn anew for each row."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.weight_noise = nn.Parameter(torch.full_like(self.weight, 0.5 / math.sqrt(inputs)))
        self.bias_noise = nn.Parameter(torch.full_like(self.bias, 0.5 / math.sqrt(inputs)))

    def forward(self, input: Tensor) -> Tensor:
        mean = super().forward(input)
        if not self.training:
            return mean
        before, after = (noise.sign() * noise.abs().sqrt() for noise in map(torch.randn_like, (input, mean)))
        return mean + after * F.linear(input * before, self.weight_noise, self.bias_noise)


class QNetwork(nn.Module):
    def __init__(self, settings: RainbowSettings, task: Task, inputs: Inputs) -> None:
        super().__init__()
        self.size = size = settings.model
        dense = NoisyLinear if size.noisy else nn.Linear
        (*sides, channels), features, self.brightest = inputs.image_shape, 0, 255 if inputs.pixels is None else 1
        if inputs.has_image:
            self.convolutions = NatureConvolutions([*sides, size.stack * channels], size.depth)
            features += self.convolutions.outputs
        if inputs.vector_size:
            self.dense = nn.Sequential(nn.Linear(size.stack * inputs.vector_size, VECTOR_UNITS), nn.ReLU())
            features += VECTOR_UNITS
        self.hidden = dense(features, size.units)
        self.output = dense(size.units, (size.duelling + task.actions) * size.atoms)
        for layer in self.modules():
            if type(layer) in (nn.Conv2d, nn.Linear):
                weight = layer.get_parameter("weight")
                limit = math.sqrt(math.sqrt(3) / weight[0].numel())  # Dopamine's
                nn.init.uniform_(weight, -limit, limit)
                nn.init.zeros_(layer.get_parameter("bias"))

    def support(self) -> Tensor:
        return torch.linspace(
            -self.size.max_value, self.size.max_value, self.size.atoms, device=self.output.bias.device
        )

    def forward(self, images: Tensor, vectors: Tensor) -> Tensor:
        """Log-probabilities [N, actions, atoms] of states [stack, N, ...], as `Inputs` gives them."""
        like, features = self.output.bias, []
        if images.numel():
            features.append(self.convolutions(images.permute(1, 2, 3, 0, 4).flatten(3).type_as(like) / self.brightest))
        if vectors.numel():
            features.append(self.dense(vectors.transpose(0, 1).flatten(1).type_as(like)))
        logits = self.output(F.relu(self.hidden(torch.cat(features, 1) if features[1:] else features[0])))
        logits = logits.float().unflatten(-1, (-1, self.size.atoms))
        if self.size.duelling:
            value, advantages = logits[:, :1], logits[:, 1:]
            logits = value + advantages - advantages.mean(1, keepdim=True)
        return logits.log_softmax(-1)

    def greedy(self, log_probs: Tensor) -> Tensor:
        return (log_probs.exp() * self.support()).sum(-1).argmax(-1)
