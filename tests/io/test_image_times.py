"""Frames' times and pixel sizes, from ImageJ's, OME's and Micro-Manager's metadata."""

import shutil

import numpy as np
import pytest
import tifffile

import jaxpde as jp
from jaxpde.io.pixels import linked_files

SIZES = 'PhysicalSizeX="0.5" PhysicalSizeY="0.5"'


def planes(count, first=1):
    return np.arange(first, first + count, dtype=np.uint16)[:, None, None] * np.ones((6, 8), np.uint16)


def ome(body, uuid=None):
    own = "" if uuid is None else f' UUID="urn:uuid:{uuid}"'
    return (
        f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06"{own}>{body}</OME>'
    )


def image(frames, body="<TiffData/>", *, keys=SIZES + ' TimeIncrement="2"', channels=1, order="CZT", date=None):
    dated = f"<AcquisitionDate>2024-03-01T{date}</AcquisitionDate>" if date else ""
    return (
        f'<Image>{dated}<Pixels DimensionOrder="XY{order}" Type="uint16" SizeX="8" SizeY="6" SizeZ="1" '
        f'SizeC="{channels}" SizeT="{frames}" {keys}>{body}</Pixels></Image>'
    )


def stamps(times, channel=0, unit="s"):
    return "".join(
        f'<Plane TheZ="0" TheC="{channel}" TheT="{frame}" DeltaT="{time}" DeltaTUnit="{unit}"/>'
        for frame, time in enumerate(times)
    )


def link(name, frame=0, count=1, channel=0):
    return (
        f'<TiffData FirstT="{frame}" FirstC="{channel}" IFD="0" PlaneCount="{count}">'
        f'<UUID FileName="{name}">urn:uuid:{name}</UUID></TiffData>'
    )


def write(path, pixels, xml, **options):
    tifffile.imwrite(path, pixels, description=xml, metadata=None, photometric="minisblack", **options)
    return path


def stamped(path, times, **options):
    return write(path, planes(len(times)), ome(image(len(times), "<TiffData/>" + stamps(times), **options)))


def imagej_stack(path, count, per_micron=2, **metadata):
    metadata |= {"axes": "TYX", "unit": "um"}
    tifffile.imwrite(path, planes(count), imagej=True, resolution=(per_micron,) * 2, metadata=metadata)
    return path


def test_each_stack_keeps_its_own_interval(tmp_path):
    imagej_stack(tmp_path / "part1.tif", 2, finterval=1)
    imagej_stack(tmp_path / "part2.tif", 3, finterval=250, tunit="ms")
    imagej_stack(tmp_path / "part3.tif", 2, finterval=0.5, tunit="min")
    assert jp.read_frames(tmp_path).times.tolist() == [0, 1, 2, 2.25, 2.5, 2.75, 32.75]


def test_no_file_borrows_the_times_or_the_size_of_another(tmp_path):
    first = imagej_stack(tmp_path / "a.tif", 2, finterval=1)
    untimed = imagej_stack(tmp_path / "b.tif", 2)
    with pytest.raises(jp.InputError, match=r"b\.tif: a\.tif states an interval"):
        jp.read_frames([first, untimed])
    assert jp.read_frames([first, untimed], interval=3).times.tolist() == [0, 3, 6, 9]
    assert jp.read_frames([first, untimed], own_times=False).times is None
    with pytest.raises(jp.InputError, match=r"a\.tif: c\.tif states time stamps"):
        jp.read_frames([first, stamped(tmp_path / "c.tif", [5, 6])])
    zoomed = imagej_stack(tmp_path / "d.tif", 2, per_micron=4, finterval=1)
    with pytest.raises(jp.InputError, match=r"d\.tif: the pixels measure 0.25 × 0.25 µm"):
        jp.read_frames([first, zoomed])


def test_a_lost_frame_is_noticed_under_the_files_own_interval(tmp_path):
    for number in (1, 2, 4):
        imagej_stack(tmp_path / f"t{number}.tif", 1, finterval=1)
    with pytest.raises(jp.InputError, match=r"missing between t2\.tif and t4\.tif"):
        jp.read_frames(tmp_path)
    for number in (1, 2, 4):
        stamped(tmp_path / f"t{number}.tif", [number])
    assert jp.read_frames(tmp_path).times.tolist() == [0, 1, 3]


@pytest.mark.parametrize(
    ("written", "message"),
    [
        (stamps([0, 1, 1, 6]), "stamp 1 s of frame 1, .* is repeated"),
        (stamps([0, 3, 2, 6]), "stamp 3 s of frame 1, .* is followed by 2 s"),
        (stamps([0, 1, 5]), "frame 3, .* has no readable time stamp"),
        (stamps([0, 1, 2, 3], unit="ticks"), "frame 0, .* has no readable time stamp"),
    ],
)
def test_faulty_stamps_do_not_give_way_to_the_interval(tmp_path, written, message):
    path = write(tmp_path / "a.ome.tif", planes(4), ome(image(4, "<TiffData/>" + written)))
    with pytest.raises(jp.InputError, match=message):
        jp.read_frames(path)
    assert jp.read_frames(path, interval=5).times.tolist() == [0, 5, 10, 15]
    assert jp.read_image(path, select={"t": 2}).values[0, 0] == 3


@pytest.mark.parametrize(("order", "levels"), [("CZT", [2, 4, 6]), ("TZC", [4, 5, 6])])
def test_a_channel_has_its_own_stamps(tmp_path, order, levels):
    body = "<TiffData/>" + stamps([0, 10, 20]) + stamps([1, 13, 29], channel=1)
    path = write(tmp_path / "a.ome.tif", planes(6), ome(image(3, body, channels=2, order=order)))
    frames = jp.read_frames(path, channel=1)
    assert frames.times.tolist() == [0, 12, 28] and frames.values[:, 0, 0].tolist() == levels


def test_stamps_that_begin_anew_are_joined_by_their_dates(tmp_path):
    def times(second, *dates):
        first = stamped(tmp_path / "a.tif", [0, 1], date=dates[0])
        return jp.read_frames([first, stamped(tmp_path / "b.tif", second, date=dates[1])]).times.tolist()

    assert times([0, 0.25], "10:00:00", "10:00:07.5") == [0, 1, 7.5, 7.75]
    assert times([7.5, 7.75], "10:00:00", "10:00:07") == [0, 1, 7.5, 7.75]
    assert times([7.5, 7.75], None, None) == [0, 1, 7.5, 7.75]
    with pytest.raises(jp.InputError, match=r"b\.tif: the time stamps do not go on from those of a\.tif"):
        times([0, 0.25], None, None)
    with pytest.raises(jp.InputError, match="disagree"):
        times([1.5, 2], "10:00:00", "10:05:00")


@pytest.mark.parametrize("keys", ["", 'PhysicalSizeX="1"', SIZES + ' PhysicalSizeXUnit="pixel"'])
def test_an_ome_file_without_a_size_does_not_take_the_tags(tmp_path, keys):
    options = {"resolution": (1e4, 1e4), "resolutionunit": "centimeter"}
    path = write(tmp_path / "a.ome.tif", planes(1)[0], ome(image(1, keys=keys)), **options)
    with pytest.raises(jp.InputError, match="no spatial calibration: its OME metadata lack"):
        jp.read_image(path)


NAMES = [f"t{frame}.ome.tif" for frame in range(4)]


@pytest.fixture(params=["every file", "t0.ome.tif", "set.companion.ome"])
def linked(tmp_path, request):
    """A file for each frame, with the metadata in the place that the parameter names."""
    body = image(4, "".join(link(name, frame) for frame, name in enumerate(NAMES)) + stamps([0, 1, 3, 7]))
    for name, plane in zip(NAMES, planes(4), strict=True):
        pointer = f'<BinaryOnly MetadataFile="{request.param}" UUID="urn:uuid:{request.param}"/>'
        write(tmp_path / name, plane, ome(body if request.param in ("every file", name) else pointer, name))
    if request.param.endswith(".ome"):
        (tmp_path / request.param).write_text(ome(body, request.param))
    return tmp_path


def test_linked_files_are_read_once_however_they_are_named(linked):
    for path in (linked, linked / "t*.tif", linked / NAMES[2], [linked / name for name in NAMES]):
        frames = jp.read_frames(path)
        np.testing.assert_array_equal(frames, planes(4))
        assert frames.times.tolist() == [0, 1, 3, 7] and frames.grid.spacing.tolist() == [0.5, 0.5]
    assert set(linked_files([linked / NAMES[2]])) == set(linked.iterdir())
    with pytest.raises(jp.InputError, match=r"linked to t3\.ome\.tif, which is not among those named"):
        jp.read_frames(linked / "t[012].ome.tif")


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.unlink(), r"t3\.ome\.tif, which is missing"),
        (lambda path: path.write_bytes(b""), r"t3\.ome\.tif is not a readable TIFF"),
        (lambda path: path.write_bytes(path.read_bytes()[:-20]), r"t3\.ome\.tif"),
        (lambda path: write(path, planes(1)[0], ome(image(1), "other")), r"t3\.ome\.tif belongs to another"),
    ],
)
def test_a_lost_link_is_refused_by_name(linked, harm, message):
    harm(linked / NAMES[3])
    for path in (linked, linked / NAMES[0]):
        with pytest.raises(jp.InputError, match=message):
            jp.read_frames(path)


def test_channels_in_linked_files_are_no_frames(tmp_path):
    body = image(3, link("green.tif", count=3) + link("red.tif", count=3, channel=1), channels=2, order="TZC")
    write(tmp_path / "green.tif", planes(3), ome(body, "green.tif"))
    write(tmp_path / "red.tif", planes(3, first=11), ome(body, "red.tif"))
    np.testing.assert_array_equal(jp.read_frames(tmp_path, channel=1), planes(3, first=11))


def test_a_stack_needs_its_lost_metadata_and_all_its_planes(tmp_path):
    path = write(tmp_path / "a.tif", planes(4), ome('<BinaryOnly MetadataFile="a.companion.ome" UUID="1"/>'))
    with pytest.raises(jp.InputError, match=r"a\.companion\.ome, which is missing"):
        jp.read_frames(path, pixel_size=1)
    with pytest.raises(jp.InputError, match="2 of the 6 planes are missing"):
        jp.read_frames(write(path, planes(4), ome(image(6))))


@pytest.mark.parametrize("uuid", [None, "old.tif"])
def test_a_renamed_file_still_holds_its_planes(tmp_path, uuid):
    write(tmp_path / "old.tif", planes(3, first=50), ome(image(3)))
    path = write(tmp_path / "new.tif", planes(3), ome(image(3, link("old.tif", count=3)), uuid))
    np.testing.assert_array_equal(jp.read_frames(path), planes(3))


def test_a_file_for_each_position(tmp_path):
    names = ["pos0.ome.tif", "pos1.ome.tif"]
    body = "".join(image(2, link(name, count=2) + stamps([0, 1 + place])) for place, name in enumerate(names))
    for place, name in enumerate(names):
        write(tmp_path / name, planes(2, first=10 * place), ome(body))
    with pytest.raises(jp.InputError, match=r"pos1\.ome\.tif is another series"):
        jp.read_frames(tmp_path, interval=1)
    chosen = jp.read_frames(tmp_path, select={"series": 1})
    (tmp_path / names[0]).unlink()
    for frames in (chosen, jp.read_frames(tmp_path / names[1])):
        assert frames.values[:, 0, 0].tolist() == [10, 11] and frames.times.tolist() == [0, 2]


@pytest.mark.parametrize(("per_cm", "size"), [(20_000, 0.5), (2**32 - 1, None)])
def test_micro_manager_says_um_and_counts_per_cm(tmp_path, per_cm, size):
    options = {"resolution": ((per_cm, 1),) * 2, "resolutionunit": "centimeter"}
    path = write(tmp_path / "a.tif", planes(1)[0], "ImageJ=1.53c\nunit=um\n", **options)
    if size:
        assert jp.read_image(path).grid.spacing.tolist() == [size, size]
    else:
        with pytest.raises(jp.InputError, match="no spatial calibration"):
            jp.read_image(path)


@pytest.mark.parametrize("has_ome", [True, False])
def test_micro_managers_positions(tmp_path, data, has_ome):
    """An acquisition that is cut short gets no OME metadata, but each page has its own size and stamp."""
    original = data / "vendor" / "two_positions.ome.tif"
    path = shutil.copyfile(original, tmp_path / "renamed.tif")
    if not has_ome:
        path.write_bytes(path.read_bytes().replace(b"</OME>", b"      "))
    with pytest.raises(jp.InputError, match=r"select = \{ series = 0 \}"):
        jp.read_frames(path)
    frames = jp.read_frames(path, select={"series": 1})
    np.testing.assert_array_equal(frames, tifffile.imread(original, key=range(1, 20, 2)))
    np.testing.assert_allclose(frames.times[:3], [0, 3.919, 8.876])
    assert frames.grid.spacing.tolist() == [5.2304, 5.2304]


def test_a_problem_keeps_its_linked_files_and_names_a_faulty_mask(linked):
    def read(level, key="vessels"):
        tifffile.imwrite(linked / "mask.tif", np.full((6, 8), level, np.uint8))
        tifffile.imwrite(linked / "good.tif", np.eye(6, 8, dtype=np.uint8))
        masks = "\n".join(
            f'{each} = "{name}"' for each, name in ({"vessels": "good.tif"} | {key: "mask.tif"}).items()
        )
        (linked / "p.toml").write_text(
            f'model = "ccl21-time"\noptions.border = 0\n[[experiment]]\nimage = "t1.ome.tif"\n{masks}'
        )
        return jp.read_problem(linked / "p.toml")

    for level, key in ((0, "vessels"), (1, "vessels"), (1, "exclude")):
        with pytest.raises(jp.InputError, match=r"mask\.tif: the mask"):
            read(level, key)
    assert set(read(0, "exclude").files) == set(linked.iterdir())


def test_given_times_stand_in_for_faulty_stamps(tmp_path):
    stamped(tmp_path / "a.tif", [0, 0, 0])
    tifffile.imwrite(tmp_path / "v.tif", np.eye(6, 8, dtype=np.uint8))
    keys = 'image = "a.tif"\nvessels = "v.tif"\ntimes = [1, 2, 4]'
    (tmp_path / "p.toml").write_text(f'model = "ccl21-time"\noptions.border = 0\n[[experiment]]\n{keys}')
    assert jp.read_problem(tmp_path / "p.toml").experiments[0].image.times.tolist() == [1, 2, 4]
