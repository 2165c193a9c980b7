"""Which patches decided an image's class."""

import base64
import io
from contextlib import AbstractContextManager

from PIL import Image

from heedmap.attribution.problem import Case, Problem
from heedmap.models.backbones.hugging_face.vision import HubVision
from heedmap.models.data.images import read_image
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

    def _predict(self, *, image: object) -> Classification | Regression:
        return self.outputs.prediction(self.backbone.run(self.backbone.pixels(read_image(image).image)))

    def _problem(
        self, *, image: object, label: str | None = None, against: str | None = None, baseline: str = "grey"
    ) -> Problem:
        picture = read_image(image)
        encoded = EncodedImage(self.backbone, picture.image, baseline)
        shown = {"width": picture.image.width, "height": picture.image.height, "preview": _preview(picture.image)}
        case = Case(
            inputs={"image": picture.name},
            context={"image": shown, "read_at": encoded.places},
            settings={"baseline": baseline},
            warnings=[*self.backbone.warnings, *picture.notes],
        )
        return class_problem(encoded, self.outputs, in_full(label, self.labels), in_full(against, self.labels), case)

    def _prepared(self) -> AbstractContextManager[object]:
        return self.backbone.prepared()


def _preview(image: Image.Image) -> str:
    """A small copy for the result to carry. It is drawn afresh, so it has no metadata such as a photo's location."""
    scale = min(PREVIEW_SIDE / max(image.size), 1)
    small = image.resize((round(scale * image.width), round(scale * image.height)), reducing_gap=3)
    file = io.BytesIO()
    Image.frombytes("RGB", small.size, small.tobytes()).save(file, "JPEG", quality=85)
    return base64.b64encode(file.getvalue()).decode()
