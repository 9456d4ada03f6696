import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile

import jaxpde as jp

PIXELS = np.random.default_rng(0).integers(0, 250, (12, 17)).astype(np.uint8)
DEEP = PIXELS.astype(np.uint16) * 200
BLANK = np.zeros_like(PIXELS)


def with_palette(path):
    picture = PIL.Image.fromarray(PIXELS).convert("P")
    picture.putpalette([part for level in range(256) for part in (255 - level, level // 2, 7)])
    picture.save(path)


@pytest.mark.parametrize(
    ("name", "write", "expected"),
    [
        ("plain.tif", lambda path: tifffile.imwrite(path, DEEP), DEEP),
        ("LZW.TIFF", lambda path: tifffile.imwrite(path, DEEP, compression="lzw", byteorder=">"), DEEP),
        ("float.tif", lambda path: tifffile.imwrite(path, DEEP / 7), DEEP / 7),
        ("green.tif", lambda path: tifffile.imwrite(path, np.dstack([BLANK, PIXELS, BLANK])), PIXELS),
        ("palette.tif", with_palette, PIXELS),
        ("palette.png", with_palette, PIXELS),
        ("deep.png", lambda path: PIL.Image.fromarray(DEEP).save(path), DEEP),
        ("grey.png", lambda path: PIL.Image.fromarray(PIXELS).convert("RGBA").save(path), PIXELS),
        ("alpha.png", lambda path: PIL.Image.fromarray(PIXELS).convert("LA").save(path), PIXELS),
        ("deep_rgb.png", lambda path: path.write_bytes(imagecodecs.png_encode(np.dstack([DEEP] * 3))), DEEP),
    ],
)
def test_grey_levels_arrive_unchanged(tmp_path, name, write, expected):
    write(tmp_path / name)
    image = jp.read_image(tmp_path / name, pixel_size=1)
    np.testing.assert_array_equal(image.values, expected)
    assert image.values.dtype == expected.dtype


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (2, 4), "metadata": {"unit": "micron"}},
        {"imagej": True, "resolution": (0.002, 0.004), "metadata": {"unit": "nm"}},
        {"resolution": (2e4, 4e4), "resolutionunit": "centimeter"},
        {"ome": True, "metadata": {"PhysicalSizeX": 0.5, "PhysicalSizeY": 250, "PhysicalSizeYUnit": "nm"}},
    ],
)
def test_the_pixel_size_comes_from_the_calibration(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **options)
    np.testing.assert_allclose(jp.read_image(tmp_path / "a.tif").grid.spacing, [0.25, 0.5])


@pytest.mark.parametrize(
    "options", [{}, {"imagej": True}, {"resolution": (300, 300), "resolutionunit": "inch"}]
)
def test_an_uncalibrated_image_is_not_guessed_at(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **options)
    with pytest.raises(jp.InputError, match=r"a\.tif: .*Give pixel_size"):
        jp.read_image(tmp_path / "a.tif")


def test_different_channels_need_a_choice(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([PIXELS // 2, PIXELS, BLANK]))
    with pytest.raises(jp.InputError, match="Give channel"):
        jp.read_image(tmp_path / "a.tif", pixel_size=1)
    for channel in (1, "Green"):
        np.testing.assert_array_equal(jp.read_image(tmp_path / "a.tif", pixel_size=1, channel=channel), PIXELS)


def test_written_images_keep_their_calibration(tmp_path):
    jp.write_image(tmp_path / "a.tif", DEEP, (0.3, 0.7))
    image = jp.read_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(image, DEEP)
    np.testing.assert_allclose(image.grid.spacing, [0.3, 0.7])


@pytest.mark.parametrize("mode", ["1", "L", "RGB", "I;16"])
def test_masks_in_any_form(tmp_path, mode):
    PIL.Image.fromarray(PIXELS > 100).convert("L").convert(mode).save(tmp_path / "mask.png")
    np.testing.assert_array_equal(jp.read_mask(tmp_path / "mask.png"), PIXELS > 100)


def test_damaged_and_huge_files_are_refused(tmp_path):
    (tmp_path / "cut.tif").write_bytes(b"II*\0garbage")
    with pytest.raises(jp.InputError, match=r"cut\.tif: .*not a readable"):
        jp.read_image(tmp_path / "cut.tif")
    tifffile.imwrite(tmp_path / "huge.tif", shape=(20_000, 20_000), dtype=np.uint8)
    with pytest.raises(jp.InputError, match="the limit is"):
        jp.read_image(tmp_path / "huge.tif")
