"""Files that ImageJ wrote, against its own masks and measurements. See files/WriteWithImageJ.java."""

import io
import zipfile

import numpy as np
import pytest
import tifffile

import jaxpde as jp
from tests.support.paths import FILES

WRITTEN = FILES / "imagej"
NEWER = WRITTEN.with_name("imagej-1.54")


def names_in(archive, suffix):
    with zipfile.ZipFile(WRITTEN / archive) as packed:
        return [name.removesuffix(suffix) for name in packed.namelist() if name.endswith(suffix)]


def unpacked(archive, name):
    with zipfile.ZipFile(WRITTEN / archive) as packed:
        return packed.read(name)


def test_every_kind_of_area_is_filled_as_imagej_fills_it():
    names, masks = (
        names_in("areas.zip", ".roi"),
        tifffile.imread(io.BytesIO(unpacked("masks.zip", "masks.tif"))),
    )
    for name, mask in zip(names, masks, strict=True):
        np.testing.assert_array_equal(jp.read_mask(f"{WRITTEN}/areas.zip:{name}", mask.shape), mask > 0, name)


@pytest.mark.parametrize("path", sorted(NEWER.glob("*.roi")), ids=lambda path: path.stem)
def test_the_outlines_of_a_newer_imagej(path):
    np.testing.assert_array_equal(
        jp.read_mask(path, (100, 100)), tifffile.imread(path.with_suffix(".mask.tif")) > 0
    )


@pytest.mark.parametrize("name", names_in("lines.zip", ".roi"))
def test_lines_and_points_are_no_masks(name):
    with pytest.raises(jp.InputError, match=r"lines\.zip: .* encloses nothing"):
        jp.read_mask(f"{WRITTEN}/lines.zip:{name}", (100, 100))


def test_a_set_packed_by_hand_goes_by_its_files_names(tmp_path):
    with zipfile.ZipFile(tmp_path / "Archive.ZIP", "w") as packed:
        packed.mkdir("rois")
        packed.write(NEWER / "oval.roi", "rois/Nucleus.roi")
        packed.writestr("__MACOSX/rois/._Nucleus.roi", "attributes")
    expected = tifffile.imread(NEWER / "oval.mask.tif") > 0
    for name in ("Archive.ZIP", "Archive.ZIP:nucleus"):
        np.testing.assert_array_equal(jp.read_mask(tmp_path / name, (100, 100)), expected)


@pytest.mark.parametrize("name", ["inverted_mask.tif", "inverted_mask.png"])
def test_a_mask_that_imagej_shows_black_on_white(name):
    mask = jp.read_mask(WRITTEN / name)
    assert mask.sum() == mask[:4, :4].sum() == 16


@pytest.mark.parametrize("name", names_in("calibrated.zip", ".tif"))
def test_a_calibration_function_gives_what_imagej_measures(tmp_path, name):
    (tmp_path / "a.tif").write_bytes(unpacked("calibrated.zip", f"{name}.tif"))
    expected = np.array(unpacked("calibrated.zip", f"{name}.txt").split(), float)
    if name == "function6":
        expected[0] = np.nan  # for the logarithm of 0, ImageJ makes up a number
    image = jp.read_image(tmp_path / "a.tif", pixel_size=1)
    np.testing.assert_allclose(image.values.ravel(), expected, rtol=1e-6, atol=1e-7)
    is_clipped_at_top = name != "deep" and np.nanargmax(expected) == 255
    assert image.saturation == (pytest.approx(expected[-1]) if is_clipped_at_top else np.inf)


def test_signed_data_in_images_frames_and_masks(tmp_path):
    assert np.all(jp.read_image(NEWER / "signed.tif", pixel_size=1).values == 100)
    signed = np.random.default_rng(0).integers(-50, 5000, (3, 40, 40)).clip(None, 4095)
    metadata = {"axes": "TYX", "cf": 0, "c0": -32768, "c1": 1}
    tifffile.imwrite(tmp_path / "a.tif", (signed + 32768).astype("u2"), imagej=True, metadata=metadata)
    frames = jp.read_frames(tmp_path / "a.tif", pixel_size=1)
    assert np.array_equal(frames, signed) and frames.saturation == 4095
    tifffile.imwrite(
        tmp_path / "a.tif", ((signed[:1] > 99) + 32768).astype("u2"), imagej=True, metadata=metadata
    )
    np.testing.assert_array_equal(jp.read_mask(tmp_path / "a.tif"), signed[0] > 99)


def test_an_unknown_function_is_not_ignored(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((4, 4), "u1"), imagej=True, metadata={"cf": 17, "c0": 1})
    with pytest.raises(jp.InputError, match=r"a\.tif: ImageJ's calibration function 17"):
        jp.read_image(tmp_path / "a.tif", pixel_size=1)


def test_planes_one_micron_apart_have_no_stated_spacing():
    assert jp.read_image(NEWER / "z1.tif").grid.spacing.tolist() == [1, 0.5, 0.5]


def test_dots_per_inch_are_no_calibration_in_any_unit(tmp_path):
    def size(per_unit, unit):
        options = {"resolution": (per_unit, per_unit), "metadata": {"unit": unit}}
        tifffile.imwrite(tmp_path / "a.tif", np.ones((4, 4), "u1"), imagej=True, **options)
        return jp.read_image(tmp_path / "a.tif").grid.spacing[0]

    with pytest.raises(jp.InputError, match="72 dots per inch"):
        jp.read_image(NEWER / "percm.tif")
    for per_unit, unit in ((118, "cm"), (37, "cm"), (3.7795, "mm")):
        with pytest.raises(jp.InputError, match="dots per inch"):
            size(per_unit, unit)
    assert size(100, "cm") == size(10, "mm") == 100
