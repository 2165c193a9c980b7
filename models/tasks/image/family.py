"""Image classification's entry in the registry."""

from heedmap.models.family import AGAINST, BASELINE, LABEL, MORE_MODELS, Family, Field

IMAGE = Family(
    name="image",
    package=__package__,
    title="Image classification",
    purpose="Which patches decided an image's class?",
    page=MORE_MODELS,
    inputs=(
        Field(
            "image",
            "An image file.",
            label="Image",
            names_file=True,
            suffixes=(".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif"),
            aliases=("file", "filename", "path", "picture", "photo"),
        ),
        LABEL,
        AGAINST,
        BASELINE,
    ),
    suggested=("google/vit-base-patch16-224",),
    architectures={"ForImageClassification": "AutoModelForImageClassification"},
)
