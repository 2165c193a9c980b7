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
        Field(
            "pixel_range",
            "For an image with more than 8 bits: the levels that are black and white, as in 0,4095. With own, they are "
            "its darkest and its brightest.",
            label="Black and white levels",
            placeholder="From its bit depth",
        ),
        Field("frame", "For a file with several frames or pages: the one to read, counted from 0.", int),
        Field("backdrop", "What lies behind transparent parts: white, black, or stored for the colours under them."),
        BASELINE,
    ),
    suggested=("google/vit-base-patch16-224",),
    architectures=dict.fromkeys(
        ["ForImageClassification", "ForImageClassificationWithTeacher"], "AutoModelForImageClassification"
    ),
)
