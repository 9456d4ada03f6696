import numpy as np
import PIL.Image
import pytest
import roifile
import tifffile

import jaxpde as jp

FRAMES = np.random.default_rng(0).integers(1, 250, (12, 9, 7)).astype(np.uint8)


def appended(path, frames):
    for frame in frames:
        tifffile.imwrite(path, frame, append=True)


@pytest.mark.filterwarnings("ignore:.*stored as RGB")
@pytest.mark.parametrize("count", [2, 3, 4, 12])
@pytest.mark.parametrize(
    "write",
    [
        tifffile.imwrite,
        appended,
        lambda path, frames: tifffile.imwrite(path, frames, imagej=True),
        lambda path, frames: tifffile.imwrite(path, frames, imagej=True, metadata={"axes": "ZYX"}),
        lambda path, frames: tifffile.imwrite(
            path, frames, ome=True, photometric="minisblack", metadata={"axes": "TYX"}
        ),
        lambda path, frames: tifffile.imwrite(
            path, np.stack([0 * frames, frames, 0 * frames], -1), photometric="rgb"
        ),
        lambda path, frames: jp.write_image(path, frames, 1.0),
    ],
)
def test_stacks_in_any_form(tmp_path, write, count):
    write(tmp_path / "a.tif", FRAMES[:count])
    np.testing.assert_array_equal(jp.read_frames(tmp_path / "a.tif", pixel_size=1), FRAMES[:count])


def test_a_hyperstack_gives_its_interval_and_needs_a_channel(tmp_path):
    metadata = {"axes": "TCYX", "unit": "um", "finterval": 250, "tunit": "ms"}
    tifffile.imwrite(
        tmp_path / "a.tif", FRAMES.reshape(6, 2, 9, 7), imagej=True, resolution=(2, 2), metadata=metadata
    )
    with pytest.raises(jp.InputError, match="Give channel"):
        jp.read_frames(tmp_path / "a.tif")
    frames = jp.read_frames(tmp_path / "a.tif", channel=1)
    np.testing.assert_array_equal(frames, FRAMES[1::2])
    assert (frames.interval, *frames.grid.spacing) == (0.25, 0.5, 0.5)


def test_a_volume_keeps_its_three_spacings(tmp_path):
    jp.write_image(tmp_path / "a.tif", FRAMES, (2.0, 0.5, 0.25))
    volume = jp.read_image(tmp_path / "a.tif")
    np.testing.assert_array_equal(volume, FRAMES)
    np.testing.assert_allclose(volume.grid.spacing, (2.0, 0.5, 0.25))
    assert jp.read_mask(tmp_path / "a.tif").shape == FRAMES.shape


@pytest.fixture
def folder(tmp_path):
    for number, frame in enumerate(FRAMES):
        PIL.Image.fromarray(frame).save(tmp_path / f"cell2_t{number}.PNG")
    for other in ("notes.txt", "._cell2_t0.PNG"):
        (tmp_path / other).write_text("not a frame")
    return tmp_path


def test_a_folder_is_read_in_numeric_order(folder):
    np.testing.assert_array_equal(jp.read_frames(folder, pixel_size=1, interval=1), FRAMES)
    np.testing.assert_array_equal(jp.read_frames(folder / "*_t?.PNG", pixel_size=1), FRAMES[:10])


@pytest.mark.parametrize(
    ("name", "frame", "message"),
    [
        ("mask.png", FRAMES[0], "order of .* is unclear"),
        ("cell3_t0.png", FRAMES[0], "several channels or series"),
        ("cell2_t14.png", FRAMES[0], "missing between cell2_t11.PNG and"),
        ("cell2_t12.png", FRAMES[0, :5], "All must be alike"),
    ],
)
def test_a_doubtful_folder_is_refused(folder, name, frame, message):
    PIL.Image.fromarray(frame).save(folder / name)
    with pytest.raises(jp.InputError, match=message):
        jp.read_frames(folder, pixel_size=1, interval=1)


def test_outlines_enclose_the_right_pixels(tmp_path):
    kinds = roifile.ROI_TYPE
    outlines = [
        roifile.ImagejRoi(roitype=kinds.RECT, name="box", left=2, top=1, right=6, bottom=4),
        roifile.ImagejRoi(roitype=kinds.OVAL, name="Oval", left=20, top=-4, right=40, bottom=10),
        roifile.ImagejRoi.frompoints([[0, 10], [31, 10], [0, 20]], name="wedge"),
    ]
    roifile.roiwrite(tmp_path / "rois.zip", outlines)
    y, x = np.indices((25, 35)) + 0.5
    shapes = [
        (abs(x - 4) < 2) & (abs(y - 2.5) < 1.5),
        np.hypot((x - 30) / 10, (y - 3) / 7) < 1,
        (y > 10) & (x / 31 + y / 10 < 2),
    ]
    for name, expected in zip(("box", "oval", "wedge.roi"), shapes, strict=True):
        np.testing.assert_array_equal(jp.read_mask(f"{tmp_path}/rois.zip:{name}", y.shape), expected)
    np.testing.assert_array_equal(jp.read_labels(tmp_path / "rois.zip", y.shape), np.select(shapes, [1, 2, 3]))
    with pytest.raises(jp.InputError, match=r"rois\.zip: .*Did you mean 'wedge'"):
        jp.read_mask(f"{tmp_path}/rois.zip:wegde", y.shape)


def test_each_frame_has_its_own_time_in_an_ome_stack(tmp_path):
    planes = {"DeltaT": [1, 1.5, 4, 9], "DeltaTUnit": ["min"] * 4}
    metadata = {"axes": "TYX", "TimeIncrement": 1, "Plane": planes}
    tifffile.imwrite(tmp_path / "a.ome.tif", FRAMES[:4], photometric="minisblack", metadata=metadata)
    frames = jp.read_frames(tmp_path / "a.ome.tif", pixel_size=1)
    assert frames.times.tolist() == [0, 30, 180, 480] and frames.interval is None
    assert jp.read_frames(tmp_path / "a.ome.tif", pixel_size=1, interval=2).times.tolist() == [0, 2, 4, 6]
