"""An image's class on a Hugging Face model, with a value for each patch."""

import base64
import io
from collections.abc import Sequence
from contextlib import AbstractContextManager
from copy import copy
from itertools import product
from typing import Any, Self

import torch
from PIL import Image, ImageFilter
from torch import Tensor, nn
from torch.nn import functional

from heedmap.attribution.maps import Axis
from heedmap.attribution.probe import Maps, Probe
from heedmap.attribution.problem import Case, InputForm, Layout, PathPlan, Problem, rows_per_pass
from heedmap.attribution.units import Unit
from heedmap.models.backbones.hugging_face.vision import Box, Grid, HubVision
from heedmap.models.core.encoded import Encoded
from heedmap.models.core.model import Model
from heedmap.models.core.readouts import Outputs, outputs_of
from heedmap.models.core.schema import ClassPrediction
from heedmap.models.data.files.reading import in_one_line
from heedmap.models.data.images import Picture, read_image
from heedmap.models.networks.layers import SELF
from heedmap.models.tasks.classify.schema import PREVIEW_SIDE, ImageInputs, in_full, patch_name
from heedmap.models.text.attention import TransformerAttention

_BASELINES = {"grey": "a plain grey image", "black": "a black image", "blur": "the image, heavily blurred"}
_BLUR = 1 / 14  # of the short side, which is about one patch
_PATH = PathPlan(cuts=(0.0, 0.1, 0.3, 1.0), points=4)  # faint contrast is already enough to recognise most things


class ImageModel(Model[ImageInputs, ClassPrediction]):
    """A Hugging Face image classifier, with its image processor."""

    task = "image"
    baselines = _BASELINES

    def __init__(self, name: str, backbone: HubVision, outputs: Outputs) -> None:
        super().__init__(name, backbone.network)
        self.backbone, self.outputs = backbone, outputs
        self.labels = list(outputs.names)

    @classmethod
    def from_hub(cls, network: Any, tokenizer: Any, name: str, returns: str | None = None) -> Self:
        """The image processor comes in the tokenizer's place."""
        return cls(name, HubVision(network, tokenizer, name), outputs_of(network.config, name, returns))

    def _predict(self, inputs: ImageInputs) -> ClassPrediction:
        picture = read_image(inputs.image, inputs.pixel_range, inputs.frame, inputs.backdrop)
        predicted = self.outputs.prediction(self.backbone.run(self.backbone.pixels(picture.image)))
        return predicted.warned(self._warnings(picture))

    def _problem(self, inputs: ImageInputs) -> Problem:
        baseline = self._baseline(inputs.baseline)
        picture = read_image(inputs.image, inputs.pixel_range, inputs.frame, inputs.backdrop)
        reading = {"pixel_range": inputs.pixel_range, "frame": inputs.frame, "backdrop": inputs.backdrop}
        stated = {name: str(value) for name, value in reading.items() if value is not None}
        encoded = _EncodedImage(self.backbone, picture.image, baseline)
        shown = {"width": picture.image.width, "height": picture.image.height, "preview": _preview(picture.image)}
        case = Case(
            inputs={"image": picture.name},
            context={"image": shown, "read_at": encoded.places},
            settings={"baseline": baseline, **stated},
            warnings=self._warnings(picture),
        )
        label, against = in_full(inputs.label, self.labels), in_full(inputs.against, self.labels)
        first = encoded.trace()
        return self.outputs.decode(first.output, label, against).problem(first, case)

    def _warnings(self, picture: Picture) -> list[str]:
        return [*self.backbone.warnings, *in_one_line(picture.notes)]

    def _prepared(self) -> AbstractContextManager[object]:
        return self.backbone.prepared()


class _EncodedImage(Encoded):
    """Positions are the model's own tokens. Those before the patches hold zeros, and belong to no unit."""

    resets = True

    def __init__(self, backbone: HubVision, image: Image.Image, baseline: str) -> None:
        pixels = backbone.pixels(image)
        self.backbone, self.grid = backbone, backbone.grid(pixels)
        self.network, self.refusals = backbone.network, backbone.refusals
        owners = [*[-1] * backbone.leading, *range(len(self.grid))]
        small = backbone.stand_in(image, pixels)
        patches = _patches(self.grid, backbone.seen_in(small.size), image.size)
        self.layout = Layout(patches, torch.tensor(owners), nouns="patches", names=[*map(patch_name, patches)])
        self.inputs = (self._positions(pixels),)
        self.baselines = (self._positions(backbone.pixels(_baseline(baseline, small))),)
        self.baseline_name = _BASELINES[baseline]
        self.removal = "With {} blurred" if baseline == "blur" else f"With {{}} filled in with {baseline}"
        most = 2 if pixels.device.type == "cpu" else 64  # two keep a CPU busy
        self.chunk = rows_per_pass(backbone.floats_for(self.grid), pixels.device, most)
        self.places = backbone.places(self.grid)
        if backbone.sites:
            leading = ["<class>", *(f"<extra {number}>" for number in range(1, backbone.leading))][: backbone.leading]
            axis = Axis("Patches", [*leading, *(unit.label for unit in self.layout.units)], owners)
            self.attention = TransformerAttention({SELF: (axis, axis)}, len(owners), places=self.places)

    @property
    def forms(self) -> Sequence[InputForm]:
        channels = self.inputs[0].shape[2] // self.grid.side**2
        return [InputForm(shape=(None, channels, self.grid.height, self.grid.width), positions=self._positions)]

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        return self.backbone.run(self.grid.pixels(inputs[0][:, self.backbone.leading :]), probe)

    def on(self, network: nn.Module) -> Self:
        twin = copy(self)
        twin.backbone, twin.network = self.backbone.on(network), network
        return twin

    def path(self, maps: Maps) -> PathPlan:
        return _PATH

    def _positions(self, pixels: Tensor) -> Tensor:
        return functional.pad(self.grid.patches(pixels), (0, 0, self.backbone.leading, 0))


def _baseline(name: str, image: Image.Image) -> Image.Image:
    if name == "blur":
        return image.filter(ImageFilter.GaussianBlur(_BLUR * min(image.size)))
    return Image.new("RGB", image.size, name)


def _patches(grid: Grid, box: Box, size: tuple[int, int]) -> list[Unit]:
    """Each is placed in pixels of the upright image."""

    def edges(start: float, end: float, seen: int, whole: int) -> list[float]:
        shares = (start + (end - start) * cut / seen for cut in (*range(0, seen, grid.side), seen))
        return [round(whole * min(max(share, 0), 1), 2) for share in shares]

    across, down = edges(box[0], box[2], grid.width, size[0]), edges(box[1], box[3], grid.height, size[1])
    return [
        Unit(
            "patch",
            f"row {row + 1}, column {column + 1}",
            {"row": row, "column": column}
            | {"left": across[column], "top": down[row], "right": across[column + 1], "bottom": down[row + 1]},
        )
        for row, column in product(*map(range, grid.shape))
    ]


def _preview(image: Image.Image) -> str:
    """A small copy for the result to carry. It is drawn afresh, so it has no metadata such as a photo's location."""
    scale = min(PREVIEW_SIDE / max(image.size), 1)
    small = image.resize((round(scale * image.width), round(scale * image.height)), reducing_gap=3)
    file = io.BytesIO()
    Image.frombytes("RGB", small.size, small.tobytes()).save(file, "JPEG", quality=85)
    return base64.b64encode(file.getvalue()).decode()
