"""Images: read as their owner sees them, classified as transformers does, and painted in the right place."""

import io
import json

import numpy as np
import pytest
import torch
import transformers
from click.testing import CliRunner
from PIL import ExifTags, Image

import heedmap
from heedmap.app.cli import cli
from heedmap.models.data.files.source import Upload
from heedmap.models.data.images import read_image
from tests.cases.heads import noise, tiny_vit


def encoded(image, kind="PNG", **settings):
    file = io.BytesIO()
    image.save(file, kind, **settings)
    return Upload(f"photo.{kind.lower()}", file.getvalue())


def stock(network, processor, image, **settings):
    with torch.no_grad():
        return network(**processor(image, return_tensors="pt"), **settings)


@pytest.mark.parametrize(
    ("kind", "changes", "read_at"),
    [
        ("vit", {}, [0]),
        ("deit", {"architectures": ["DeiTForImageClassification"]}, [0]),
        ("dinov2", {}, list(range(10))),
        ("beit", {"use_mean_pooling": True}, list(range(1, 10))),
    ],
)
def test_probabilities_maps_and_a_removal_equal_the_stock_models(kind, changes, read_at):
    network, processor = tiny_vit(kind, **changes)
    image = noise(12, 12)
    study = heedmap.wrap(network, processor).study(image=image, label=0, against=1)
    result = study.explain("occlusion")

    network.set_attn_implementation("eager")
    own = stock(network, processor, image, output_attentions=True)
    assert list(result.context["probabilities"].values()) == pytest.approx(own.logits.softmax(1)[0].tolist(), abs=1e-5)
    np.testing.assert_allclose(result.attention[0].heads[1, 1], own.attentions[1][0, 1], atol=1e-5)
    assert result.context["read_at"] == read_at
    raw = own.attentions[1][0, :, read_at, -9:].mean(dim=(0, 1))
    assert study.explain("attention").values[:, 0] == pytest.approx(raw.numpy(), abs=1e-5)
    patch = result.units[5]
    image.paste("grey", tuple(map(int, (patch.left, patch.top, patch.right, patch.bottom))))
    logits = stock(network, processor, image).logits[0]
    assert result.targets[0].score - result.values[5, 0] == pytest.approx((logits[0] - logits[1]).item(), abs=1e-4)


def test_a_convolutional_model_gets_cells_and_no_attention():
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], num_labels=3)
    network = transformers.ResNetForImageClassification(config).eval()
    processor = transformers.ViTImageProcessorPil(size={"height": 20, "width": 31})
    result = heedmap.wrap(network, processor).explain(image=noise(), method="gradient_x_input")
    assert result.prediction["probability"] == pytest.approx(stock(network, processor, noise()).logits.softmax(1).max())
    assert (len(result.units), result.attention, result.units[-1].right) == (7 * 11, (), 30)


@pytest.mark.parametrize(
    ("processor", "size", "seen"),
    [
        (lambda: transformers.ViTImageProcessorPil(size={"height": 96, "width": 96}), (600, 300), (0, 0, 600, 300)),
        (
            lambda: transformers.BitImageProcessorPil(size={"shortest_edge": 128}, crop_size=96),
            (800, 400),
            (250, 50, 550, 350),
        ),
        (
            lambda: transformers.ConvNextImageProcessorPil(size={"shortest_edge": 96}, crop_pct=0.5),
            (20, 40),
            (5, 15, 15, 25),
        ),
    ],
)
def test_patches_lie_where_the_processor_crops(processor, size, seen):
    model = heedmap.wrap(tiny_vit(image_size=96, patch_size=32)[0], processor())
    first, *_, last = model.explain(image=noise(*size), method="attention").units
    assert (first.left, first.top, last.right, last.bottom) == pytest.approx(seen, abs=0.004 * max(size))


def test_a_photo_is_turned_upright_and_its_metadata_is_not_kept():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "Private Name"
    model = heedmap.wrap(*tiny_vit())

    sideways = model.explain(image=encoded(noise().rotate(90, expand=True), exif=exif), method="gradient")

    upright = model.explain(image=noise(), method="gradient")
    np.testing.assert_array_equal(sideways.values, upright.values)
    assert sideways.context["image"] == upright.context["image"]


@pytest.mark.parametrize(
    ("file", "colour", "note"),
    [
        (lambda: encoded(Image.new("RGBA", (4, 4), (255, 0, 0, 0))), (255, 255, 255), "transparent"),
        (lambda: encoded(Image.new("LA", (4, 4), (0, 51))), (204, 204, 204), "transparent"),
        (lambda: encoded(Image.new("P", (4, 4)), "GIF", transparency=0), (255, 255, 255), "transparent"),
        (lambda: encoded(Image.new("RGBA", (4, 4), (9, 8, 7, 255))), (9, 8, 7), ""),
        (lambda: encoded(Image.new("I;16", (4, 4), 257 * 100)), (100, 100, 100), "more than 8 bits"),
        (lambda: encoded(Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "TIFF"), (0, 255, 255), ""),
        (
            lambda: encoded(Image.new("RGB", (30, 20)), "TIFF", save_all=True, append_images=[noise()]),
            (0, 0, 0),
            "2 fr",
        ),
        (lambda: np.full((4, 4), 7, np.uint8), (7, 7, 7), ""),
    ],
)
def test_an_image_is_read_as_its_owner_sees_it(file, colour, note):
    picture = read_image(file())
    assert picture.image.getpixel((0, 0)) == colour
    assert [note in told for told in picture.notes] == ([True] if note else [])


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (lambda: Upload("notes.png", b"not a picture"), "not an image"),
        (lambda: encoded(noise(), "EPS"), "not an image"),
        (lambda: Upload("half.png", encoded(noise()).content[:300]), "damaged"),
        (lambda: encoded(Image.new("1", (8000, 8000))), "limit is 50,000,000"),
        (lambda: noise(900, 3), "20 times"),
        (lambda: np.zeros((3, 8, 8), np.float32), "uint8"),
        (lambda: "no such file.png", "Cannot read"),
    ],
)
def test_a_bad_image_gets_a_message(file, cause):
    with pytest.raises(heedmap.InputError, match=cause):
        read_image(file())


def test_images_go_through_the_command_line_a_batch_and_a_saved_result(tmp_path):
    names = {0: "tabby, tabby cat", 1: "crane", 2: "crane"}
    for part in tiny_vit(id2label=names):
        part.save_pretrained(tmp_path / "vit")
    noise().save(tmp_path / "a.jpg")
    (tmp_path / "images.csv").write_text("file,label\na.jpg,tabby cat\nmissing.jpg,0\n")
    saved = tmp_path / "why.json"

    flags = ["--image", tmp_path / "a.jpg", "--label", "tabby", "--out", saved]
    run = CliRunner().invoke(cli, list(map(str, ["explain", tmp_path / "vit", *flags])))
    rows = heedmap.batch(tmp_path / "vit", tmp_path / "images.csv", tmp_path / "run", method="attention").results()

    assert "the patch at row" in run.output
    result = heedmap.read(saved)
    assert list(result.context["probabilities"]) == [names[0], "crane (1)", "crane (2)"]
    assert result.targets[0].label == names[0] == rows["label"][0]
    assert rows["prediction"][0] == result.prediction["label"] and "missing.jpg" in rows["error"][1]
    damaged = result.to_dict()
    damaged["context"]["image"]["preview"] = "AAAA"
    saved.write_text(json.dumps(damaged))
    with pytest.raises(heedmap.InputError, match="not a JPEG"):
        heedmap.read(saved)
