"""Which patches decided an image's class."""

import base64
import io
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

from PIL import Image

from heedmap.attribution.problem import Case, Problem
from heedmap.models.backbones.hugging_face.vision import HubVision
from heedmap.models.data.files.reading import in_one_line
from heedmap.models.data.images import Picture, read_image
from heedmap.models.readouts import Classification, Outputs, Regression
from heedmap.models.task import Task
from heedmap.models.tasks.classify.problem import class_problem
from heedmap.models.tasks.image.encoded import BASELINES, EncodedImage
from heedmap.models.tasks.image.labels import in_full
from heedmap.models.tasks.image.schema import PREVIEW_SIDE


class ImageTask(Task[Classification | Regression]):
    task = "image"
    baselines = BASELINES

    def __init__(self, name: str, backbone: HubVision, outputs: Outputs) -> None:
        super().__init__(name, backbone.network)
        self.backbone, self.outputs = backbone, outputs
        self.labels = list(outputs.names)

    def _predict(
        self,
        *,
        image: object,
        pixel_range: str | Sequence[float] | None = None,
        frame: int | None = None,
        backdrop: str | None = None,
    ) -> Classification | Regression:
        picture = read_image(image, pixel_range, frame, backdrop)
        predicted = self.outputs.prediction(self.backbone.run(self.backbone.pixels(picture.image)))
        return replace(predicted, warnings=self._warnings(picture))

    def _problem(
        self,
        *,
        image: object,
        label: str | None = None,
        against: str | None = None,
        pixel_range: str | Sequence[float] | None = None,
        frame: int | None = None,
        backdrop: str | None = None,
        baseline: str = "grey",
    ) -> Problem:
        picture = read_image(image, pixel_range, frame, backdrop)
        reading = {"pixel_range": pixel_range, "frame": frame, "backdrop": backdrop}
        encoded = EncodedImage(self.backbone, picture.image, baseline)
        shown = {"width": picture.image.width, "height": picture.image.height, "preview": _preview(picture.image)}
        case = Case(
            inputs={"image": picture.name},
            context={"image": shown, "read_at": encoded.places},
            settings={"baseline": baseline}
            | {name: str(value) for name, value in reading.items() if value is not None},
            warnings=self._warnings(picture),
        )
        return class_problem(encoded, self.outputs, in_full(label, self.labels), in_full(against, self.labels), case)

    def _warnings(self, picture: Picture) -> list[str]:
        return [*self.backbone.warnings, *in_one_line(picture.notes)]

    def _prepared(self) -> AbstractContextManager[object]:
        return self.backbone.prepared()


def _preview(image: Image.Image) -> str:
    """A small copy for the result to carry. It is drawn afresh, so it has no metadata such as a photo's location."""
    scale = min(PREVIEW_SIDE / max(image.size), 1)
    small = image.resize((round(scale * image.width), round(scale * image.height)), reducing_gap=3)
    file = io.BytesIO()
    Image.frombytes("RGB", small.size, small.tobytes()).save(file, "JPEG", quality=85)
    return base64.b64encode(file.getvalue()).decode()
