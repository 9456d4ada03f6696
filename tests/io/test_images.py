import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile

import jaxpde as jp
from jaxpde.problem import limits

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
    "options",
    [
        {},
        {"imagej": True},
        {"resolution": (300, 300), "resolutionunit": "inch"},
        {"imagej": True, "resolution": (72, 72), "metadata": {"unit": "inch"}},
        {"imagej": True, "metadata": {"unit": "pixel"}},
    ],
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
    PIL.Image.new("1", (20_000, 20_000)).save(tmp_path / "huge.png")
    with pytest.raises(jp.InputError, match="the limit is"):
        jp.read_image(tmp_path / "huge.png")
    tifffile.imwrite(tmp_path / "long.tif", shape=(100_001, 2, 2), dtype=np.uint8, imagej=True, truncate=True)
    with pytest.raises(jp.InputError, match="100,001 frames"):
        jp.read_frames(tmp_path / "long.tif")
    with pytest.raises(jp.InputError, match="parameters, and the limit"):
        jp.Parameter(0, 1, shape=(10**6, 10**6))


def test_a_jpeg_gives_its_grey_levels_and_twelve_bits_saturate(tmp_path):
    smooth = np.add.outer(np.arange(40), np.arange(50)).astype(np.uint8)
    for mode in ("L", "RGB"):
        PIL.Image.fromarray(smooth).convert(mode).save(tmp_path / "a.JPEG", quality=100)
        np.testing.assert_allclose(jp.read_image(tmp_path / "a.JPEG", pixel_size=1), smooth, atol=1)
    tifffile.imwrite(tmp_path / "a.tif", np.minimum(smooth.astype(np.uint16) * 60, 4095), bitspersample=12)
    assert jp.read_image(tmp_path / "a.tif", pixel_size=1).saturation == 4095


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("hue", [(1, 1, 1), (0, 1, 0)])
def test_a_palette_that_only_saves_space_gives_its_colours(tmp_path, name, hue):
    levels, indices = np.unique(PIXELS, return_inverse=True)
    picture = PIL.Image.fromarray((len(levels) - 1 - indices).astype(np.uint8).reshape(PIXELS.shape))
    picture.putpalette(np.outer(levels[::-1], hue).ravel().tolist())
    picture.save(tmp_path / name)
    np.testing.assert_array_equal(jp.read_image(tmp_path / name, pixel_size=1), PIXELS)


@pytest.mark.parametrize(
    ("inside", "outside", "palette"),
    [(0, 1, [255] * 3 + [0] * 3), (255, 0, np.arange(256)[::-1].repeat(3)), (1, 0, [255, 255, 255, 200, 0, 0])],
    ids=["white first", "inverted table", "colours"],
)
def test_masks_with_a_palette(tmp_path, inside, outside, palette):
    picture = PIL.Image.fromarray(np.where(PIXELS > 100, inside, outside).astype(np.uint8))
    picture.putpalette(list(palette))
    picture.save(tmp_path / "mask.png")
    np.testing.assert_array_equal(jp.read_mask(tmp_path / "mask.png"), PIXELS > 100)


@pytest.mark.parametrize("labels", [PIXELS > 100, PIXELS // 50, (PIXELS // 50) * 1000.0])
def test_zero_and_one_or_labels_keep_their_numbers(tmp_path, labels):
    tifffile.imwrite(tmp_path / "mask.tif", labels)
    np.testing.assert_array_equal(jp.read_labels(tmp_path / "mask.tif"), labels)


@pytest.mark.parametrize(
    ("unit", "micrometres"),
    [
        ("Microns", 1),
        ("\\u00B5m", 1),
        ("micrometer", 1),
        ("nanometres", 1e-3),
        ("mm", 1e3),
        ("\\u00C5", 1e-4),
        ("cm", 1e4),
        ("inches", 25_400),
        ("m", 1e6),
        ("pm", 1e-6),
    ],
)
def test_any_unit_of_length(tmp_path, unit, micrometres):
    resolution = (2 * micrometres,) * 2
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, imagej=True, resolution=resolution, metadata={"unit": unit})
    np.testing.assert_allclose(jp.read_image(tmp_path / "a.tif").grid.spacing, 0.5, rtol=1e-6)


def test_further_axes_and_series_are_chosen_and_never_guessed(tmp_path):
    stack = PIXELS + np.arange(6, dtype=np.uint8).reshape(3, 2, 1, 1)
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "TZYX"})
    with pytest.raises(jp.InputError, match=r"select = \{ z = 0 \}"):
        jp.read_frames(tmp_path / "a.tif", pixel_size=1)
    with pytest.raises(jp.InputError, match=r"select = \{ t = 0 \}"):
        jp.read_image(tmp_path / "a.tif", pixel_size=1, select={"z": 1})
    with pytest.raises(jp.InputError, match="Choose 0 to 2"):
        jp.read_image(tmp_path / "a.tif", pixel_size=1, select={"z": 1, "t": 3})
    np.testing.assert_array_equal(
        jp.read_frames(tmp_path / "a.tif", pixel_size=1, select={"Z": 1}), stack[:, 1]
    )
    with tifffile.TiffWriter(tmp_path / "b.ome.tif") as file:
        for size, pixels in ((0.5, PIXELS), (2.0, DEEP)):
            file.write(pixels, metadata={"PhysicalSizeX": size, "PhysicalSizeY": size})
    with pytest.raises(jp.InputError, match="2 series"):
        jp.read_image(tmp_path / "b.ome.tif")
    second = jp.read_image(tmp_path / "b.ome.tif", select={"series": 1})
    assert np.array_equal(second, DEEP) and second.grid.spacing.tolist() == [2, 2]


INSIDE = PIXELS > 200
OPAQUE = (255 * INSIDE).astype(np.uint8)


def saved(pixels, **options):
    return lambda path: PIL.Image.fromarray(pixels).save(path, **options)


def tiff(pixels, **options):
    return lambda path: tifffile.imwrite(path, pixels, **options)


def with_clear_colour(path):
    picture = PIL.Image.fromarray(1 - INSIDE.astype(np.uint8))
    picture.putpalette([200, 0, 0, 255, 255, 255])
    picture.save(path, transparency=1)


MASKS = {
    "bilevel.tif": saved(INSIDE, tiffinfo={262: 0}),
    "fax.tif": saved(INSIDE, tiffinfo={262: 0}, compression="group4"),
    "white_is_zero.tif": tiff(255 - OPAQUE, photometric="miniswhite"),
    "deep_white_is_zero.tif": tiff(65535 - INSIDE.astype("u2"), photometric="miniswhite"),
    "erased.png": saved(np.dstack([BLANK + 255] * 3 + [OPAQUE])),
    "erased.tif": saved(np.dstack([BLANK + 255] * 3 + [OPAQUE])),
    "black_on_clear.png": saved(np.dstack([BLANK, OPAQUE])),
    "faint_layer.png": saved(np.dstack([BLANK + 255, BLANK, BLANK, np.where(INSIDE, 100, 20).astype("u1")])),
    "all_opaque.png": saved(np.dstack([OPAQUE, BLANK + 255])),
    "clear_grey.png": saved(255 - OPAQUE, transparency=255),
    "clear_white.png": saved(np.dstack([BLANK + 255, 255 - OPAQUE, 255 - OPAQUE]), transparency=(255,) * 3),
    "clear_index.png": with_clear_colour,
    "misnamed.jpg": saved(OPAQUE, format="PNG"),
    "misnamed.roi": saved(OPAQUE, format="TIFF"),
}


@pytest.mark.parametrize("name", MASKS)
def test_a_mask_is_what_a_viewer_shows(tmp_path, name):
    MASKS[name](tmp_path / name)
    np.testing.assert_array_equal(jp.read_mask(tmp_path / name), INSIDE)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (saved(OPAQUE, format="JPEG"), "JPEG blurs"),
        (tiff(OPAQUE, compression="jpeg"), "JPEG blurs"),
        (tiff(OPAQUE.T), r"the mask has the shape \(17, 12\)"),
    ],
)
def test_a_faulty_mask_is_named(tmp_path, write, message):
    write(tmp_path / "mask.tif")
    with pytest.raises(jp.InputError, match=rf"mask\.tif: {message}"):
        jp.read_mask(tmp_path / "mask.tif", PIXELS.shape)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_erased_pixels_are_missing(tmp_path, name):
    saved(np.dstack([PIXELS] * 3 + [255 - OPAQUE]))(tmp_path / name)
    np.testing.assert_array_equal(
        jp.read_image(tmp_path / name, pixel_size=1), np.where(INSIDE, np.nan, PIXELS)
    )


@pytest.mark.parametrize(("photometric", "count"), [("minisblack", 2), ("minisblack", 4), ("rgb", 4)])
def test_a_further_sample_is_alpha_only_if_the_file_says_so(tmp_path, photometric, count):
    samples = np.dstack([PIXELS] * (count - 1) + [PIXELS[::-1]])
    extra = [0] * (count - (3 if photometric == "rgb" else 1))
    options = {"photometric": photometric, "planarconfig": "contig"}
    tifffile.imwrite(tmp_path / "a.tif", samples, extrasamples=extra, **options)
    with pytest.raises(jp.InputError, match="Give channel"):
        jp.read_image(tmp_path / "a.tif", pixel_size=1)
    last = jp.read_image(tmp_path / "a.tif", pixel_size=1, channel=count - 1)
    np.testing.assert_array_equal(last, PIXELS[::-1])
    tifffile.imwrite(tmp_path / "a.tif", samples, extrasamples=[*extra[1:], 2], **options)
    np.testing.assert_array_equal(jp.read_image(tmp_path / "a.tif", pixel_size=1), PIXELS)


@pytest.mark.parametrize("name", ["t{}.btf", "t{}.png", "t{}", "t.00{}", "t{}.ome.tf8"])
def test_a_tiff_is_known_by_its_content(tmp_path, name):
    for number in range(3):
        tifffile.imwrite(tmp_path / name.format(number), DEEP + number, bigtiff=number == 1, ome=False)
    (tmp_path / "t3.txt").write_text("no frame")
    np.testing.assert_array_equal(jp.read_image(tmp_path / name.format(1), pixel_size=1), DEEP + 1)
    np.testing.assert_array_equal(jp.read_frames(tmp_path, pixel_size=1), [DEEP, DEEP + 1, DEEP + 2])


@pytest.mark.parametrize(
    ("bits", "stored", "offset"),
    [
        (12, lambda counts: (counts * 16).astype("u2"), 0),
        (10, lambda counts: (counts * 64).astype("u2"), 0),
        (12, lambda counts: (counts * 8).astype("i2"), 0),
        (14, lambda counts: counts * 4.0, 0),
        (12, lambda counts: (counts + 32768).astype("u2"), 32768),
        (12, lambda counts: (counts * 4 + 32768).astype("u2"), 0),
        (12, lambda counts: (counts + 100).astype("u2"), 100),
        (12, lambda counts: counts - 97, 0),
        (12, lambda counts: counts / 4095, 0),
    ],
)
def test_clipping_is_found_in_shifted_data_and_only_if_there_is_any(bits, stored, offset):
    full, rng = 2**bits - 1, np.random.default_rng(0)
    light = rng.poisson(np.linspace(0.1, 1.1, 64) * full, (64, 64))
    assert jp.Image(stored(np.minimum(light, full)), offset=offset).saturation == stored(np.array(full))
    assert jp.Image(stored(light // 2), offset=offset).saturation == np.inf


def test_a_computed_plateau_and_few_photons_are_not_clipped():
    plateau = np.minimum(3000 * np.exp(-np.hypot(*np.indices((64, 64))) / 20), 1000)
    photons = np.random.default_rng(0).poisson(8, (20, 64, 64))
    for values in (plateau, plateau.astype(np.uint16), 1008 * INSIDE, photons, 16 * photons):
        assert jp.Image(values).saturation == np.inf


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_a_picture_too_large_for_the_memory_is_refused_from_its_header(tmp_path, monkeypatch, name):
    """The pixels are cut off, so decoding them would give another error."""
    saved(np.random.default_rng(0).integers(0, 256, (400, 400), np.uint8))(tmp_path / name)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:2000])
    monkeypatch.setattr(limits, "_BYTES_PER_VALUE", 10**12)
    for read in (jp.read_image, jp.read_frames, jp.read_mask):
        with pytest.raises(jp.InputError, match="160,000 values"):
            read(tmp_path / name)


def test_numpys_files_are_read_unless_they_hold_several_arrays_or_objects(tmp_path):
    frames = np.arange(24.0).reshape(2, 3, 4)
    np.save(tmp_path / "one.npy", frames[0])
    np.savez_compressed(tmp_path / "movie.npz", density=frames)
    np.savez(tmp_path / "two.npz", density=frames, mask=frames[0])
    np.save(tmp_path / "objects.npy", frames.astype(object))
    assert np.array_equal(jp.read_image(tmp_path / "one.npy", pixel_size=1).values, frames[0])
    assert np.array_equal(jp.read_frames(tmp_path / "movie.npz", pixel_size=1).values, frames)
    for name, message in {"two.npz": "2 arrays", "objects.npy": "array of numbers"}.items():
        with pytest.raises(jp.InputError, match=message):
            jp.read_frames(tmp_path / name, pixel_size=1)
