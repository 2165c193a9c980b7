"""Images: read as their owner sees them, classified as transformers does, and painted in the right place."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
import torch
import transformers
from PIL import ExifTags, Image

import heedmap
from heedmap.models.data.files.source import Upload
from heedmap.models.data.images import read_image
from tests.cases.heads import SIZES, noise, tiny_vit
from tests.support import run_heedmap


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


SWIN = {"image_size": 32, "patch_size": 2, "embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4}
STAGES = {"image_size": 32, "hidden_sizes": [8, 8, 16, 16], "depths": [1] * 4, "num_attention_heads": [1, 1, 2, 2]}


@pytest.mark.parametrize(
    ("kind", "settings", "has_maps"),
    [
        ("SwinForImageClassification", SWIN, False),
        ("Swinv2ForImageClassification", SWIN, False),
        ("SegformerForImageClassification", STAGES, False),
        ("PvtForImageClassification", STAGES, False),
        ("DeiTForImageClassificationWithTeacher", SIZES | {"image_size": 32, "patch_size": 8}, True),
    ],
)
def test_models_in_stages_and_distilled_ones_are_explained(tmp_path, kind, settings, has_maps):
    torch.manual_seed(0)
    model_class = getattr(transformers, kind)
    network = model_class(model_class.config_class(num_labels=3, initializer_range=0.3, **settings)).eval()
    processor, image = transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}), noise(32, 32)
    for part in (network, processor):
        part.save_pretrained(tmp_path)

    result = heedmap.load(tmp_path).explain(image=image, label=0, against=1, method="occlusion")

    own = stock(network, processor, image).logits[0]
    assert list(result.context["probabilities"].values()) == pytest.approx(own.softmax(0).tolist(), abs=1e-5)
    patch = result.units[5]
    image.paste("grey", tuple(map(int, (patch.left, patch.top, patch.right, patch.bottom))))
    without = stock(network, processor, image).logits[0]
    assert result.values[5, 0] == pytest.approx(((own - without)[0] - (own - without)[1]).item(), abs=1e-4)
    assert bool(result.attention) == has_maps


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
        (lambda: transformers.BitImageProcessorPil(do_resize=False, crop_size=96), (900, 600), (402, 252, 498, 348)),
    ],
)
def test_patches_lie_where_the_processor_crops(processor, size, seen):
    model = heedmap.wrap(tiny_vit(image_size=96, patch_size=32)[0], processor())
    first, *_, last = model.explain(image=noise(*size), method="attention").units
    assert (first.left, first.top, last.right, last.bottom) == pytest.approx(seen, abs=0.004 * max(size))


@pytest.mark.parametrize("baseline", ["grey", "blur"])
def test_only_the_models_own_input_is_processed_at_full_size(monkeypatch, baseline):
    network, processor = tiny_vit()
    model, image = heedmap.wrap(network, processor), noise(9, 6).resize((900, 600))
    own, preprocess, sizes = stock(network, processor, image).logits, type(processor).preprocess, []

    def counted(self, images, **settings):
        sizes.append(images.size)
        return preprocess(self, images, **settings)

    monkeypatch.setattr(type(processor), "preprocess", counted)
    result = model.explain(image=image, method="gradient", baseline=baseline)

    assert [size for size in sizes if max(size) > 100] == [image.size]
    assert list(result.context["probabilities"].values()) == pytest.approx(own.softmax(1)[0].tolist(), abs=1e-6)


def test_a_tall_transparent_image_is_laid_on_its_backdrop_throughout():
    clear = Image.fromarray(np.random.default_rng(0).integers(0, 256, (700, 40, 4), dtype=np.uint8))
    laid = Image.alpha_composite(Image.new("RGBA", clear.size, "black"), clear).convert("RGB")
    assert read_image(clear, backdrop="black").image.tobytes() == laid.tobytes()


def test_a_photo_is_turned_upright_and_its_metadata_is_not_kept():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "Private Name"
    model = heedmap.wrap(*tiny_vit())

    sideways = model.explain(image=encoded(noise().rotate(90, expand=True), exif=exif), method="gradient")

    upright = model.explain(image=noise(), method="gradient")
    np.testing.assert_array_equal(sideways.values, upright.values)
    assert sideways.context["image"] == upright.context["image"]


def pages(second):
    return encoded(Image.new("RGB", (30, 20)), "TIFF", save_all=True, append_images=[Image.new("RGB", second, "red")])


def with_a_clear_corner():
    image = Image.new("RGBA", (20, 20), (9, 8, 7, 255))
    image.putpixel((0, 0), (0, 0, 0, 0))
    return image


@pytest.mark.parametrize(
    ("file", "colour"),
    [
        (lambda: encoded(Image.new("RGBA", (4, 4), (255, 255, 255, 0))), (255, 255, 255)),
        (with_a_clear_corner, (255, 255, 255)),
        (lambda: encoded(Image.new("RGBA", (4, 4), (9, 8, 7, 255))), (9, 8, 7)),
        (lambda: encoded(Image.new("I;16", (4, 4), 257 * 10)), (10, 10, 10)),
        (lambda: encoded(Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "TIFF"), (0, 255, 255)),
        (lambda: pages((15, 10)), (0, 0, 0)),
        (lambda: np.full((4, 4), 7, np.uint8), (7, 7, 7)),
    ],
)
def test_an_image_that_can_be_seen_in_one_way_needs_no_question(file, colour):
    assert read_image(file()).image.getpixel((0, 0)) == colour


def tiff(levels, **settings):
    return encoded(Image.fromarray(np.asarray(levels)), "TIFF", **settings)


RAMP = np.linspace(0, 1, 256).reshape(16, 16)
HOUNSFIELD = np.array([[200, -1000], [1000, 3000]], np.int32)
SIGNED = {"tiffinfo": {ExifTags.Base.SampleFormat: 2}}


@pytest.mark.parametrize(
    ("file", "argument", "greens"),
    [
        (lambda: encoded(Image.new("LA", (4, 4), (100, 51))), "backdrop", {"white": 224, "black": 20, "stored": 100}),
        (lambda: encoded(Image.new("P", (4, 4)), "GIF", transparency=0), "backdrop", {"white": 255, "stored": 0}),
        (
            lambda: encoded(
                Image.new("L", (4, 4), 9), "GIF", save_all=True, append_images=[Image.new("L", (4, 4), 70)]
            ),
            "frame",
            {0: 9, 1: 70},
        ),
        (lambda: pages((30, 20)), "frame", {0: 0}),
        (lambda: tiff(HOUNSFIELD), "pixel_range", {"own": 76, "-160,240": 230, (0, 1000): 51}),
        (lambda: tiff(np.float32([[0.5, -0.6], [0, 1]])), "pixel_range", {"-1,1": 191}),
        (lambda: tiff(np.uint16([[33168, 32768], [34768, 33000]])), "pixel_range", {"own": 51, "0,65535": 129}),
        (lambda: np.int16(HOUNSFIELD), "pixel_range", {"own": 76, "-160,240": 230}),
        (lambda: tiff(np.float32([[1.5, 0], [0, 3.75]])), "pixel_range", {"own": 102}),
        (lambda: tiff(np.uint16([4095] + [3000] * 98 + [65535]).reshape(10, 10)), "pixel_range", {"0,4095": 255}),
    ],
)
def test_an_image_that_can_be_seen_in_several_ways_is_asked(file, argument, greens):
    with pytest.raises(heedmap.Question) as asked:
        read_image(file())
    assert asked.value.argument == argument and next(iter(greens)) in asked.value.choices.values()
    assert {answer: read_image(file(), **{argument: answer}).image.getpixel((0, 0))[1] for answer in greens} == greens


def deep_png(levels, colour_type):
    """Pillow cannot write 16-bit colour."""

    def chunk(name, body):
        return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))

    header = struct.pack(">IIBBBBB", *levels.shape[1::-1], 16, colour_type, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels))
    return Upload(
        "scan.png", b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )


def colour_tiff(levels, *, deflated):
    pixels = zlib.compress(levels.astype("<u2").tobytes()) if deflated else levels.astype("<u2").tobytes()
    tags = {256: 16, 257: 16, 258: 16, 259: 8 if deflated else 1, 262: 2, 273: 8, 277: 3, 278: 16, 279: len(pixels)}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    start = b"II*\0" + struct.pack("<I", 8 + len(pixels))
    return Upload("scan.tif", start + pixels + struct.pack("<H", len(tags)) + entries + bytes(4))


def scan(bits):
    return np.rint(RAMP * (2**bits - 1)).astype(np.uint16)


@pytest.mark.parametrize(
    "file",
    [
        *(lambda bits=bits: encoded(Image.fromarray(scan(bits))) for bits in (8, 10, 12, 14, 16)),
        lambda: scan(12),
        lambda: RAMP,
        lambda: tiff(scan(12)),
        lambda: tiff(scan(12), **SIGNED),
        lambda: tiff(scan(12).astype(np.float32)),
        lambda: tiff(RAMP.astype(np.float32)),
        lambda: tiff(scan(11), tiffinfo={ExifTags.Base.MaxSampleValue: 2047}),
        lambda: tiff(4095 - scan(12), tiffinfo={ExifTags.Base.PhotometricInterpretation: 0}),
        lambda: deep_png(np.dstack([scan(12)] * 3), 2),
        lambda: deep_png(np.dstack([scan(12), np.full((16, 16), 65535)]), 4),
        lambda: deep_png(np.dstack([*[scan(14)] * 3, np.full((16, 16), 65535)]), 6),
        lambda: colour_tiff(np.dstack([scan(12)] * 3), deflated=False),
        lambda: colour_tiff(np.dstack([scan(10)] * 3), deflated=True),
    ],
)
def test_a_deep_scan_gets_its_real_range(file):
    np.testing.assert_array_equal(np.asarray(read_image(file()).image)[..., 1], np.arange(256).reshape(16, 16))


def test_a_12_bit_scan_is_predicted_as_its_8_bit_copy_and_is_not_stretched():
    network, processor = tiny_vit()
    model, dim = heedmap.wrap(network, processor), np.arange(50, 194).reshape(12, 12)
    file = encoded(Image.fromarray(np.rint(dim * 4095 / 255).astype(np.uint16)))
    predicted = model.predict(image=file)
    own = stock(network, processor, Image.fromarray(dim.astype(np.uint8)).convert("RGB")).logits.softmax(1)[0]
    assert list(predicted.probabilities.values()) == pytest.approx(own.tolist(), abs=1e-5)
    assert "4095 as white" in predicted.warnings[0]
    assert list(predicted.warnings) == list(model.explain(image=file, method="gradient").warnings)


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


def test_images_go_through_the_command_line_a_batch_and_a_saved_result(tmp_path, capsys):
    names = {0: "tabby, tabby cat", 1: "crane", 2: "crane"}
    for part in tiny_vit(id2label=names):
        part.save_pretrained(tmp_path / "vit")
    noise().save(tmp_path / "a.jpg")
    (tmp_path / "images.csv").write_text("file,label\na.jpg,tabby cat\nmissing.jpg,0\n")
    saved = tmp_path / "why.json"

    flags = ["--image", tmp_path / "a.jpg", "--label", "tabby", "--out", saved]
    run_heedmap(list(map(str, ["explain", tmp_path / "vit", *flags])))
    rows = heedmap.batch(tmp_path / "vit", tmp_path / "images.csv", tmp_path / "run", method="attention").results()

    assert "the patch at row" in capsys.readouterr().out
    result = heedmap.read(saved)
    assert list(result.context["probabilities"]) == [names[0], "crane (1)", "crane (2)"]
    assert result.targets[0].label == names[0] == rows["label"][0]
    assert rows["prediction"][0] == result.prediction["label"] and "missing.jpg" in rows["error"][1]
    damaged = result.to_dict()
    damaged["context"]["image"]["preview"] = "AAAA"
    saved.write_text(json.dumps(damaged))
    with pytest.raises(heedmap.InputError, match="not a JPEG"):
        heedmap.read(saved)
