"""A Hugging Face model that reads an image, with its image processor."""

from copy import copy
from dataclasses import dataclass
from math import ceil
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from heedmap.attribution.errors import InputError
from heedmap.attribution.probe import Probe
from heedmap.models.backbones.hugging_face.backbone import MISMATCH, NO_ROLLOUT
from heedmap.models.backbones.hugging_face.model import HubModel, Observer, failure_reported, quietly
from heedmap.models.core.device import precise
from heedmap.models.core.encoded import ROLLOUT_METHODS
from heedmap.models.core.lock import frozen
from heedmap.models.data.images import in_mode
from heedmap.models.networks.layers import SELF

_MOST_LEADING = 8  # tokens before the patches: for the class, for distillation, and registers
_CELLS_A_SIDE = 14  # for a model with no attention over patches, such as a convolutional one
_SAMPLE_SIZE = (224, 224)
_STAND_IN_DETAIL = 4  # pixels along a side for each of the model's, so that rounding hardly moves a crop
_FLOATS_A_PIXEL = 1_500  # kept in one pass of a large network that works in stages, such as Swin-L

Box = tuple[float, float, float, float]  # left, top, right and bottom, as shares of the image's width and height


class HubVision(HubModel):
    """It tests itself when it is made, and finds out which tokens its head reads."""

    def __init__(self, network: Any, processor: Any, name: str) -> None:
        super().__init__(network, name)
        self.processor = getattr(processor, "image_processor", processor)
        if not hasattr(self.processor, "preprocess"):
            raise InputError(f"{name} reads images. Give wrap its image processor, not {type(processor).__name__}.")
        self.leading = 0  # tokens before the patches
        self._read = torch.ones(0, dtype=torch.bool)  # for each token, whether the head reads it
        failed = f"{name} failed its self-test on a batch of two images"
        with failure_reported(failed), frozen(network), quietly(), torch.inference_mode(False):
            if not self._self_test():
                raise InputError(f"{failed}: {MISMATCH}.")
        is_whole = len(self.sites) >= getattr(network.config, "num_hidden_layers", 0)
        self.refusals = {} if is_whole or not self.sites else dict.fromkeys(ROLLOUT_METHODS, NO_ROLLOUT)

    def pixels(self, image: Image.Image) -> Tensor:
        """[1, channel, height, width], as the model takes it."""
        pixels = self._processed(image).to(self.device)
        return pixels.double() if self.network.dtype == torch.float64 else pixels.float()

    def stand_in(self, image: Image.Image, pixels: Tensor) -> Image.Image:
        """A smaller copy that the processor frames as it did the image, whose `pixels` these are.

        A processor holds several copies of what it is given, so only the model's own input is made at full size.
        """
        scale = _STAND_IN_DETAIL * max(pixels.shape[2:]) / min(image.size)
        if scale >= 1 or not getattr(self.processor, "do_resize", False):  # a bare crop depends on the size itself
            return image
        small = image.resize((round(scale * image.width), round(scale * image.height)), reducing_gap=1)
        return small if self._processed(small).shape == pixels.shape else image

    def seen_in(self, size: tuple[int, int]) -> Box:
        """The part of an image of this size that reaches the model.

        Processors scale and crop in many ways, so this one is given ramps, whose shades say where each pixel was.
        """
        edges = []
        for axis, length in enumerate(size):
            shades = np.rint(1 + 254 * (np.arange(length) + 0.5) / length).astype(np.uint8)  # 0 is left for padding
            ramp = Image.fromarray(np.expand_dims(shades, axis)).resize(size, Image.Resampling.NEAREST)
            seen = self._processed(ramp, do_rescale=False, do_normalize=False)[0, 0].amax(dim=axis).numpy()
            inside = np.flatnonzero((shades[0] < seen) & (seen < shades[-1]))
            if len(set(seen[inside])) < 2:
                edges.append((0.0, 1.0))
                continue
            span, start = np.polyfit((inside + 0.5) / len(seen), (seen[inside] - 1) / 254, deg=1)
            edges.append((0.0, 1.0) if abs(span - 1) < 0.01 else (float(start), float(start + span)))
        (left, right), (top, bottom) = edges
        return left, top, right, bottom

    def grid(self, pixels: Tensor) -> "Grid":
        height, width = pixels.shape[2:]
        side = self.network.config.patch_size if self.sites else ceil(max(height, width) / _CELLS_A_SIDE)
        return Grid(height, width, side)

    def floats_for(self, grid: "Grid") -> int:
        """Roughly how many activations one pass keeps. A network that works in stages has no one width to count by."""
        is_uniform = self.sites and isinstance(getattr(self.network.config, "num_attention_heads", None), int)
        return (
            self.floats_per_row(self.leading + len(grid)) if is_uniform else _FLOATS_A_PIXEL * grid.height * grid.width
        )

    def places(self, grid: "Grid") -> list[int]:
        """The tokens that the head reads: a class token, or the patches that it pools, or both."""
        patches = range(self.leading, self.leading + len(grid)) if self._read[self.leading :].any() else ()
        return [*self._read[: self.leading].nonzero().flatten().tolist(), *patches]

    def run(self, pixels: Tensor, probe: Probe | Observer | None = None) -> Tensor:
        with self.probed(probe):
            return precise(self.network(pixel_values=pixels.to(self.network.dtype)).logits)

    def on(self, network: nn.Module) -> Self:
        """The same on another network of the same shape."""
        twin = copy(self)
        twin.network = network
        return twin

    def _processed(self, image: Image.Image, **settings: bool) -> Tensor:
        mode = "L" if getattr(self.network.config, "num_channels", 3) == 1 else "RGB"
        pixels: Tensor = self.processor(images=in_mode(image, mode), return_tensors="pt", **settings)["pixel_values"]
        return pixels

    @torch.no_grad()
    def _self_test(self) -> bool:
        """Passes are slow, so the one that finds the sites is also the one that is compared."""
        ramps = (Image.linear_gradient("L"), Image.radial_gradient("L"))
        batch = torch.cat([self.pixels(ramp.resize(_SAMPLE_SIZE)) for ramp in ramps])
        own = self.run(batch[:1])
        if isinstance(side := getattr(self.network.config, "patch_size", None), int):
            count, outputs = len(Grid(batch.shape[2], batch.shape[3], side)), []
            lengths = range(count, count + _MOST_LEADING + 1)
            self.sites = self.find_sites(lambda observer: outputs.append(self.run(batch, observer)), lengths, SELF)
            if self.sites and self.matches(outputs[0][:1], own):
                self._read = self._tokens_read(batch[:1])
                self.leading = len(self._read) - count
                self.find_layers(lambda: self.run(batch[:1]))
                return True
        self.sites = {}
        return self.matches(self.run(batch)[:1], own)

    def _tokens_read(self, pixels: Tensor) -> Tensor:
        """No setting says this for every architecture, but the output depends on only those rows of the last map."""
        last, maps = [*self.sites.values()][-1][-1], []

        def tracked(weights: Tensor) -> Tensor:
            maps.append(weights.requires_grad_())
            return weights

        with self.prepared(), torch.enable_grad():
            (gradient,) = torch.autograd.grad(self.run(pixels, Probe({last: tracked}))[0, 0], maps)
        read = gradient[0].abs().sum(dim=(0, 2)).cpu() != 0
        return read if read.any() else ~read


@dataclass(frozen=True)
class Grid:
    """The model's input cut into square patches, row by row. The last row and column may be cut short."""

    height: int
    width: int
    side: int

    @property
    def shape(self) -> tuple[int, int]:
        return ceil(self.height / self.side), ceil(self.width / self.side)

    def __len__(self) -> int:
        return self.shape[0] * self.shape[1]

    def patches(self, pixels: Tensor) -> Tensor:
        """[batch, channel, height, width] -> [batch, patch, number]"""
        padded = functional.pad(pixels, (0, -self.width % self.side, 0, -self.height % self.side))
        return functional.unfold(padded, self.side, stride=self.side).transpose(1, 2)

    def pixels(self, patches: Tensor) -> Tensor:
        size = self.shape[0] * self.side, self.shape[1] * self.side
        padded = functional.fold(patches.transpose(1, 2), size, self.side, stride=self.side)
        return padded[..., : self.height, : self.width]
