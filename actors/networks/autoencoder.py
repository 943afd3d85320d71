"""Dreamer's encoders and decoders, for an observation's image and its vector."""

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actors.envs.task import Task
from actors.networks.convolutions import DECODERS, ENCODERS, CentredSigmoid
from actors.networks.distributions import Normal
from actors.networks.layers import INITIALISERS, Head, activation, mlp
from actors.networks.scaling import StandardisedVector, make_pixels
from configs.dreamer import ModelSettings

OUTLINE_SIDE = 32


def convolutions_for(size: ModelSettings, task: Task) -> str:
    """The papers' convolutions fit only some images. Patches fit any."""
    height, width, _ = task.image_shape
    fits = {"v2": height == width == 64, "v3": height % 16 == width % 16 == 0, "patches": True}
    return size.convolutions if fits[size.convolutions] else "patches"


class ImageEncoder(nn.Module):
    def __init__(self, size: ModelSettings, task: Task) -> None:
        super().__init__()
        self.scaling = make_pixels(task, size.standardise, size.backgrounds)
        self.layers = ENCODERS[convolutions_for(size, task)](size, *task.image_shape)
        self.apply(INITIALISERS[size.init]).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.outputs = self(torch.zeros(1, *task.image_shape)).shape[1]

    def forward(self, image: Tensor) -> Tensor:
        """Embeddings [N, outputs] of images [N, height, width, channels]."""
        return self.layers(self.scaling(image).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)


class ImageDecoder(nn.Module):
    def __init__(self, size: ModelSettings, task: Task) -> None:
        super().__init__()
        self.layers = DECODERS[kind := convolutions_for(size, task)](size, *task.image_shape)
        if kind == "v3" and task.is_screen and not size.standardise:
            self.layers.append(CentredSigmoid())
        self.apply(INITIALISERS[size.init]).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, latent: Tensor) -> Normal:
        """Scaled pixels [N, height, width, channels] from latents [N, features]."""
        return Normal(self.layers(latent).permute(0, 2, 3, 1))


def outline(pixels: Tensor) -> Tensor:
    """Where scaled images [N, height, width, channels] differ from the usual: in coarse cells, in rows and in columns.

    A small sprite earns nothing in the image until it is drawn in just the right place. Here it earns for being near.
    """
    strength = pixels.abs().amax(3)[:, None]
    if strength.shape[2:] != (OUTLINE_SIDE, OUTLINE_SIDE):
        strength = F.adaptive_max_pool2d(strength, OUTLINE_SIDE)
    cells = [F.max_pool2d(strength, 2 * step, step, step // 2) for step in (2, 4)]
    lines = [2 * F.max_pool1d(strength.amax(axis), 3, 1, 1) for axis in (2, 3)]
    return torch.cat([part.flatten(1) for part in cells + lines], 1) / 2


class VectorEncoder(nn.Module):
    def __init__(self, size: ModelSettings, task: Task) -> None:
        super().__init__()
        self.scaling, self.outputs = StandardisedVector(task.vector_size), size.units
        # No norm on the first layer: it would hide how far a vector is from the mean.
        self.layers = nn.Sequential(nn.Linear(task.vector_size, size.units), nn.SiLU())
        self.layers.extend([nn.Linear(size.units, size.units), activation(size.units, size.norm)])
        self.apply(INITIALISERS[size.init])

    def forward(self, vector: Tensor) -> Tensor:
        return self.layers(self.scaling(vector))


class Encoder(nn.ModuleDict):
    """One for each part that the observation has, under its name in a row: `image` or `vector`."""

    def __init__(self, size: ModelSettings, task: Task) -> None:
        super().__init__()
        if task.has_image:
            self["image"] = ImageEncoder(size, task)
        if task.vector_size:
            self["vector"] = VectorEncoder(size, task)
        self.outputs = sum(cast(int, part.outputs) for part in self.values())

    def forward(self, rows: Any) -> Tensor:
        """Embeddings [N, outputs] of Steps [N]."""
        first, *others = (part(getattr(rows, name)) for name, part in self.items())
        return torch.cat([first, *others], 1) if others else first

    def scaling(self, name: str) -> Any:
        return self[name].scaling

    def scaled(self, rows: Any) -> dict[str, Tensor]:
        """What the decoders reconstruct."""
        return {name: self.scaling(name)(getattr(rows, name)) for name in self}

    def update_scaling(self, windows: Any) -> None:
        for name in self:
            self.scaling(name).update(getattr(windows, name))


def make_decoders(size: ModelSettings, task: Task) -> nn.ModuleDict:
    decoders = nn.ModuleDict()
    if task.has_image:
        decoders["image"] = ImageDecoder(size, task)
    if size.outline and min(task.image_shape[:2]) >= OUTLINE_SIDE:
        outputs = outline(torch.zeros(1, *task.image_shape)).shape[1]
        decoders["outline"] = Head(mlp(size.features, [2 * size.units], outputs, size.norm, size.init), Normal)
    if task.vector_size:
        decoders["vector"] = Head(mlp(size.features, size.hidden, task.vector_size, size.norm, size.init), Normal)
    return decoders
