"""How an observation becomes the numbers that networks take, and that Dreamer reconstructs."""

import math

import torch
from torch import Tensor, nn

from actors.envs.task import Task
from actors.networks.backgrounds import Backgrounds

DEVIATION = 0.25  # of standardised pixels, over a whole frame
LARGEST_DEVIATION = 3 * DEVIATION
MEMORY, RETURNS_MEMORY = 1000, 100  # updates
STATISTICS_WINDOWS = 4  # of each batch are enough for the statistics of pixels
SMALLEST_CONVOLVED = 16  # pixels a side
LARGEST = 1e38
SMALL_CHANGE = 25.0  # a mean squared change of 5 grey levels


class CentredPixels(nn.Module):
    """DreamerV2's: from -0.5 to 0.5."""

    def forward(self, image: Tensor) -> Tensor:
        return image / 255 - 0.5

    def to_bytes(self, pixels: Tensor) -> Tensor:
        return ((pixels + 0.5) * 255).clamp(0, 255).byte()

    def as_bytes(self, image: Tensor) -> Tensor:
        return image

    def update(self, windows: Tensor) -> None:
        """Has nothing to learn."""


class StandardisedPixels(nn.Module):
    """Each pixel is centred, and counts for more the less it usually changes.

    A sprite is a few faint pixels. On the plain scale, drawing it gains a small model less than its KL costs.
    """

    mean: Tensor
    variance: Tensor
    gain: Tensor
    count: Tensor

    def __init__(self, image_shape: tuple[int, ...], backgrounds: int = 0) -> None:
        super().__init__()
        self.backgrounds = Backgrounds(backgrounds, math.prod(image_shape)) if backgrounds else None
        for name, value in {"mean": 127.5, "variance": 0.0, "gain": 1 / 255}.items():
            self.register_buffer(name, torch.full(image_shape, value))
        self.register_buffer("count", torch.zeros(()))

    def forward(self, image: Tensor) -> Tensor:
        """A frame far from all others, such as noise or a new level, is scaled down so that it cannot swamp a batch."""
        pixels = self._shrink(image - self.mean) * self.gain
        deviation = torch.linalg.vector_norm(pixels, dim=(-3, -2, -1), keepdim=True) / self.mean.numel() ** 0.5
        return pixels / (deviation / LARGEST_DEVIATION).clamp(min=1)

    def to_bytes(self, pixels: Tensor) -> Tensor:
        return self.as_bytes(self._shrink(pixels / self.gain, -1) + self.mean)

    def _shrink(self, centred: Tensor, power: int = 1) -> Tensor:
        return self.backgrounds(centred, power) if self.backgrounds else centred

    def as_bytes(self, image: Tensor) -> Tensor:
        return image.clamp(0, 255).byte()

    def find_level(self, images: Tensor) -> Tensor | float:
        """The size of one grey level."""
        return 1.0

    @torch.no_grad()
    def update(self, windows: Tensor) -> None:
        """Moves the statistics towards those of images [T, B, height, width, channels].

        Noise differs wholly from the frames beside it, and a new level does not. So a frame counts for less, the more
        it differs from its neighbours.
        """
        images = windows[:, :STATISTICS_WINDOWS].float()
        level = self.find_level(images)
        change = (images.diff(dim=0) / level).square().mean((2, 3, 4))
        around = torch.cat([change[:1], change]) + torch.cat([change, change[-1:]])
        weight = (1 + around / (2 * SMALL_CHANGE)) ** -2
        weight = (weight / weight.sum())[..., None, None, None]

        rate = 1 / self.count.add_(1).clamp_(max=MEMORY)
        self.mean.lerp_((weight * images).sum((0, 1)), rate)
        centred = images - self.mean
        if self.backgrounds:
            total = (self.variance + level**2).sum()
            self.backgrounds.update(centred.flatten(2).flatten(0, 1), weight.view(-1, 1), rate, total)
        self.variance.lerp_((weight * self._shrink(centred).square()).sum((0, 1)), rate)
        scale = self.variance + self.variance.mean((0, 1)) + level**2  # a pixel that never moves is not blown up
        self.gain.copy_(DEVIATION * (scale * (self.variance / scale).mean().clamp(min=0.01)).rsqrt())


class RangedPixels(StandardisedPixels):
    """For codes, planes and measurements of any scale: each channel has 255 levels over the range that it has shown."""

    low: Tensor
    high: Tensor

    def __init__(self, image_shape: tuple[int, ...]) -> None:
        super().__init__(image_shape)
        self.register_buffer("low", torch.full(image_shape[-1:], LARGEST))
        self.register_buffer("high", torch.full(image_shape[-1:], -LARGEST))

    @property
    def level(self) -> Tensor:
        return torch.where(self.high > self.low, (self.high - self.low) / 255, 1)

    def as_bytes(self, image: Tensor) -> Tensor:
        return super().as_bytes(((image - self.low) / self.level).round())

    def find_level(self, images: Tensor) -> Tensor:
        channels = images.flatten(0, -2)
        self.low.copy_(self.low.minimum(channels.amin(0)))
        self.high.copy_(self.high.maximum(channels.amax(0)))
        return self.level


Pixels = CentredPixels | StandardisedPixels


def make_pixels(task: Task, standardise: bool, backgrounds: int = 0) -> Pixels:
    """Only a screen's bytes are known to be on a usable scale."""
    if not task.is_screen:
        return RangedPixels(task.image_shape)
    return StandardisedPixels(task.image_shape, backgrounds) if standardise else CentredPixels()


class StandardisedVector(nn.Module):
    """Each number is centred and scaled by its own running statistics. Far values grow only logarithmically."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        for name, shape in {"mean": (size,), "variance": (size,), "count": ()}.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, vector: Tensor) -> Tensor:
        return ((vector - self.mean) * torch.where(self.variance > 0, self.variance, 1).rsqrt()).asinh()

    @torch.no_grad()
    def update(self, windows: Tensor) -> None:
        """Moves the statistics towards those of vectors [T, B, size]."""
        rate = 1 / self.count.add_(1).clamp_(max=MEMORY)
        self.mean.lerp_(windows[0, 0] + (windows - windows[0, 0]).mean((0, 1)), rate)  # exact for a constant
        self.variance.lerp_((windows - self.mean).square().mean((0, 1)), rate)


class StandardisedReturns(nn.Module):
    """Lets a value network work near 0 and 1, whatever the rewards' size. Small returns are not blown up."""

    mean: Tensor
    variance: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("mean", "variance", "count"):
            self.register_buffer(name, torch.zeros(()))

    @property
    def deviation(self) -> Tensor:
        return self.variance.sqrt().clamp(min=1)

    def restore(self, value: Tensor) -> Tensor:
        """In the rewards' units."""
        return self.mean + self.deviation * value

    @torch.no_grad()
    def update(self, mean: float, deviation: float) -> None:
        """Moves the statistics towards those of one rollout's returns."""
        rate = 1 / self.count.add_(1).clamp_(max=RETURNS_MEMORY)
        self.mean += rate * (mean - self.mean)
        self.variance.lerp_(deviation**2 + (mean - self.mean).square(), rate)


class Inputs(nn.Module):
    """What A3C and Rainbow take: an image for their convolutions, and a vector for a dense layer.

    Unless `standardise` is set, a screen's bytes pass as they are. An image too small for the strides joins the vector.
    """

    def __init__(self, task: Task, standardise: bool = False) -> None:
        super().__init__()
        self.pixels = make_pixels(task, True) if task.has_image and (standardise or not task.is_screen) else None
        self.numbers = StandardisedVector(task.vector_size) if task.vector_size else None
        self.has_image = task.is_screen or min(task.image_shape[:2]) >= SMALLEST_CONVOLVED
        self.image_shape = task.image_shape if self.has_image else (0, 0, 0)
        self.vector_size = task.vector_size + (0 if self.has_image else math.prod(task.image_shape))

    def forward(self, image: Tensor, vector: Tensor) -> tuple[Tensor, Tensor]:
        if self.numbers is not None:
            vector = self.numbers(vector)
        if self.pixels is not None:
            image = self.pixels(image) / DEVIATION
        if self.has_image:
            return image, vector
        return image[..., :0, :0, :0], torch.cat([vector, image.flatten(-3)], -1)

    def update(self, images: Tensor, vectors: Tensor) -> None:
        """From windows [T, B]."""
        if self.pixels is not None:
            self.pixels.update(images)
        if self.numbers is not None:
            self.numbers.update(vectors)
