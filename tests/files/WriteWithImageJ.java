// Has ImageJ write outlines with its own masks, and calibrated images with its own measurements.
//
//     java -Djava.awt.headless=true -cp ij.jar WriteWithImageJ.java FOLDER COUNT SIZE
//
// imagej/ holds what ImageJ 1.53t wrote for COUNT = 2 outlines of each kind on SIZE = 100 pixels.
// imagej-1.54/ holds single files that ImageJ 1.54 wrote, each outline with its mask.

import ij.*;
import ij.gui.*;
import ij.io.*;
import ij.measure.Calibration;
import ij.plugin.*;
import ij.process.*;
import java.io.*;
import java.util.*;
import java.util.function.Supplier;
import java.util.zip.*;

public class WriteWithImageJ {
    static final Random random = new Random(0);
    static int size;

    /** A place that may lie off the edge, and is often exactly on a pixel's centre or border. */
    static double place() {
        double place = size * (1.2 * random.nextDouble() - 0.15);
        return random.nextBoolean() ? place : Math.round(2 * place) / 2.0;
    }

    static double length() {
        return 1 + random.nextDouble() * size * 0.7;
    }

    static PolygonRoi corners(int count, int type, boolean whole) {
        FloatPolygon corners = new FloatPolygon();
        java.awt.Polygon rounded = new java.awt.Polygon();
        for (int i = 0; i < count; i++) {
            corners.addPoint(place(), place());
            rounded.addPoint((int) place(), (int) place());
        }
        return whole ? new PolygonRoi(rounded, type) : new PolygonRoi(corners, type);
    }

    static Roi spline(boolean whole) {
        PolygonRoi roi = corners(3 + random.nextInt(9), Roi.POLYGON, whole);
        roi.fitSpline();
        return roi;
    }

    static Roi rounded() {
        return new Roi((int) place(), (int) place(), (int) length(), (int) length(), (int) length());
    }

    static Roi oval() {
        return new OvalRoi((int) place(), (int) place(), (int) length(), (int) length());
    }

    static ByteProcessor filled(Roi roi) {
        ByteProcessor mask = new ByteProcessor(size, size);
        mask.setColor(255);
        mask.fill(roi);
        return mask;
    }

    static ByteProcessor blobs() {
        ByteProcessor blobs = filled(new OvalRoi(size / 4, size / 4, size / 2, size / 2));
        for (int i = 0; i < 4; i++) blobs.copyBits(filled(oval()), 0, 0, Blitter.XOR);
        return blobs;
    }

    static Roi traced() {
        Wand wand = new Wand(blobs());
        wand.autoOutline(size / 2, size / 2, 0.0, Wand.EIGHT_CONNECTED);
        return new PolygonRoi(wand.xpoints, wand.ypoints, wand.npoints, Roi.TRACED_ROI);
    }

    static Roi thresholded() {
        ByteProcessor blobs = blobs();
        blobs.setThreshold(255, 255, ImageProcessor.NO_LUT_UPDATE);
        return new ij.plugin.filter.ThresholdToSelection().convert(blobs);
    }

    static Map<String, Supplier<Roi>> areas() {
        Map<String, Supplier<Roi>> kinds = new LinkedHashMap<>();
        kinds.put("rectangle", () -> new Roi((int) place(), (int) place(), (int) length(), (int) length()));
        kinds.put("fine_rectangle", () -> new Roi(place(), place(), length(), length()));
        kinds.put("rounded", () -> rounded());
        kinds.put("fine_rounded", () -> new Roi(place(), place(), length(), length(), (int) length()));
        kinds.put("oval", () -> oval());
        kinds.put("fine_oval", () -> new OvalRoi(place(), place(), length(), length()));
        kinds.put("polygon", () -> corners(3 + random.nextInt(6), Roi.POLYGON, true));
        kinds.put("fine_polygon", () -> corners(3 + random.nextInt(6), Roi.POLYGON, false));
        kinds.put("freehand", () -> corners(30, Roi.FREEROI, random.nextBoolean()));
        kinds.put("traced", () -> traced());
        kinds.put("thresholded", () -> thresholded());
        kinds.put("spline", () -> spline(true));
        kinds.put("fine_spline", () -> spline(false));
        kinds.put("ellipse", () -> new EllipseRoi(place(), place(), place(), place(), random.nextDouble()));
        kinds.put("rotated_rectangle", () -> new RotatedRectRoi(place(), place(), place(), place(), length()));
        kinds.put("turned", () -> RoiRotator.rotate(random.nextBoolean() ? oval() : thresholded(), length()));
        kinds.put("scaled", () -> RoiScaler.scale(traced(), 1.3, 0.8, true));
        kinds.put("union", () -> new ShapeRoi(rounded()).or(new ShapeRoi(oval())));
        kinds.put("difference", () -> new ShapeRoi(spline(false)).xor(new ShapeRoi(rounded())));
        kinds.put("inverse", () -> new ShapeRoi(new Roi(0, 0, size, size)).not(new ShapeRoi(rounded())));
        kinds.put("parabola", () -> {
            java.awt.geom.GeneralPath path = new java.awt.geom.GeneralPath();
            path.moveTo(place(), place());
            path.quadTo(place(), place(), place(), place());
            path.closePath();
            return new ShapeRoi(path);
        });
        kinds.put("widened_line", () -> {
            Roi line = corners(3, Roi.POLYLINE, false);
            line.setStrokeWidth(7);
            return Roi.convertLineToArea(line);
        });
        return kinds;
    }

    static void add(ZipOutputStream set, String name, Roi roi) throws IOException {
        roi.setName(name);
        set.putNextEntry(new ZipEntry(name + ".roi"));
        set.write(RoiEncoder.saveAsByteArray(roi));
    }

    static void writeAreas(String folder, int count) throws IOException {
        ImageStack masks = new ImageStack(size, size);
        try (ZipOutputStream set = new ZipOutputStream(new FileOutputStream(folder + "areas.zip"))) {
            for (var kind : areas().entrySet()) {
                for (int i = 0; i < count; ) {
                    Roi roi = kind.getValue().get();
                    if (roi == null) continue;
                    ByteProcessor mask = filled(RoiDecoder.openFromByteArray(RoiEncoder.saveAsByteArray(roi)));
                    if (mask.getStats().max == 0) continue;
                    String name = kind.getKey() + "-" + i++;
                    add(set, name, roi);
                    masks.addSlice(name, mask);
                }
            }
        }
        new FileSaver(new ImagePlus("masks", masks)).saveAsZip(folder + "masks.zip");
    }

    static void writeLines(String folder) throws IOException {
        try (ZipOutputStream set = new ZipOutputStream(new FileOutputStream(folder + "lines.zip"))) {
            add(set, "line", new Line(3, 4, 50, 60));
            add(set, "arrow", new Arrow(3, 4, 50, 60));
            add(set, "polyline", corners(4, Roi.POLYLINE, true));
            add(set, "freeline", corners(9, Roi.FREELINE, false));
            add(set, "angle", corners(3, Roi.ANGLE, true));
            add(set, "points", new PointRoi(corners(5, Roi.POLYGON, false).getFloatPolygon()));
        }
    }

    /** A ramp of all 256 levels with a calibration function, and what ImageJ measures on the saved file. */
    static void writeCalibrated(ZipOutputStream set, String name, ImageProcessor ramp, int function,
            double[] coefficients, boolean zeroClip) throws IOException {
        for (int i = 0; i < 256; i++) ramp.set(i, i);
        ImagePlus image = new ImagePlus(name, ramp);
        image.getCalibration().setFunction(function, coefficients, "photons", zeroClip);
        byte[] saved = new FileSaver(image).serialize();
        set.putNextEntry(new ZipEntry(name + ".tif"));
        set.write(saved);
        Calibration opened = new Opener().deserialize(saved).getCalibration();
        set.putNextEntry(new ZipEntry(name + ".txt"));
        for (int i = 0; i < 256; i++) set.write((opened.getCValue(i) + "\n").getBytes());
    }

    static void writeFunctions(String folder) throws IOException {
        double[][] coefficients = {
            {-20, 0.5}, {1, 2, 0.01}, {1, 2, 0.01, 1e-4}, {1, 2, 0.01, 1e-4, 1e-6}, {3, 0.02}, {2, 1.5}, {4, 3},
            {5, 2, 90, 800}, {10, 2, 1.5, 400}, {1, 30, -2}, {-5, 2, 90, 800}, {-90, 0.01, 100}, {2, 90, 300, 80},
            {90, 0.01, 4},
        };
        try (ZipOutputStream set = new ZipOutputStream(new FileOutputStream(folder + "calibrated.zip"))) {
            for (int i = 0; i < coefficients.length; i++) {
                writeCalibrated(set, "function" + i, new ByteProcessor(16, 16), i, coefficients[i], false);
            }
            writeCalibrated(set, "deep", new ShortProcessor(16, 16), 1, coefficients[1], false);
            writeCalibrated(set, "zero_clip", new ByteProcessor(16, 16), 0, coefficients[0], true);
            writeCalibrated(set, "density", new ByteProcessor(16, 16), Calibration.UNCALIBRATED_OD, null, false);
            ByteProcessor inverted = new ByteProcessor(16, 16);
            inverted.invertLut();
            writeCalibrated(set, "inverted_density", inverted, Calibration.UNCALIBRATED_OD, null, false);
        }
    }

    public static void main(String[] arguments) throws IOException {
        String folder = arguments[0] + "/";
        size = Integer.parseInt(arguments[2]);
        writeAreas(folder, Integer.parseInt(arguments[1]));
        writeLines(folder);
        writeFunctions(folder);
        ByteProcessor mask = filled(new Roi(0, 0, 4, 4));
        mask.invertLut();
        new FileSaver(new ImagePlus("mask", mask.crop())).saveAsTiff(folder + "inverted_mask.tif");
        new FileSaver(new ImagePlus("mask", mask.crop())).saveAsPng(folder + "inverted_mask.png");
    }
}
