"""The lines that several models' templates share."""

CAMERA = """\
# pixel_size = 1.0  # needed if the file is not calibrated
# channel = 0  # needed if the file has several: from 0, or "red", "green" or "blue"
# select = { z = 0 }  # one place along further axes: t, z, series or page
# offset = 0  # the camera's dark level
# exclude = "exclude.tif"  # a mask of pixels to leave out
"""
TIMES = """\
# interval = 1.0  # needed if the file does not state it; or list the seconds, as times = [0, 35, 90]
"""
TABLE = """
[[experiment]]
table = "table.csv"  # CSV, TSV or Excel
position = "position"  # the names of two columns
value = "intensity"
"""
