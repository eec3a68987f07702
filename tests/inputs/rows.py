"""What every way in must make of the files of tests/data/messy, and of those that variants.py adds."""

from dataclasses import dataclass


@dataclass
class Expected:
    result: object = None  # none for an error
    words: tuple = ()  # of the error, or of a warning. Without them, there is no warning


def refused(*words):
    return Expected(None, words)


# Darknet's results: name, score, left, top, width and height.
CLEAN = [("blue disc", 1.0, 82, 38, 34, 34), ("red square", 0.996, 11, 50, 30, 29)]
GREY = [("blue disc", 0.79, 83, 40, 31, 31), ("red square", 0.81, 9, 49, 31, 30)]
LETTERBOXED = [("blue disc", 0.79, 86, 36, 27, 37), ("red square", 0.66, 16, 47, 26, 34)]


def each(pattern, names, expected):
    return {pattern.format(name): expected for name in names.split()}


def named(square, disc):
    return Expected(sorted([(disc, *CLEAN[0][1:]), (square, *CLEAN[1][1:])]))


# Each file takes the place of the clean one in its folder.
DETECTION = {
    **each("cfg/{}.cfg", "clean crlf cr-only bom spacing batch-one subdivisions-over-batch", Expected(CLEAN)),
    **each("cfg/{}.cfg", "utf-16 pasted", Expected(CLEAN)),
    "cfg/letter-box.cfg": Expected(LETTERBOXED),
    "cfg/both-batch-blocks.cfg": Expected(CLEAN, ("batch=1 on line 3", "batch=16 on line 6")),
    "cfg/typo-key.cfg": Expected(CLEAN, ("typo-key.cfg:12", "learning_rte", "learning_rate", "0.001")),
    "cfg/filters-mismatch.cfg": refused("66", "255", "75", "21"),
    "cfg/size-not-multiple.cfg": refused("width=72", "64 or 80"),
    "cfg/typo-section.cfg": refused("51", "upsampel", "[upsample]"),
    "cfg/typo-activation.cfg": refused("25", "leeky", "leaky"),
    "cfg/web-page.cfg": refused("HTML", "bytes"),
    "cfg/lfs-pointer.cfg": refused("Git LFS pointer", "bytes"),
    "weights/finished.weights": Expected(CLEAN),
    "weights/web-page.weights": refused("HTML", "bytes"),
    "weights/lfs-pointer.weights": refused("Git LFS pointer", "bytes"),
    "weights/keras.weights": refused("HDF5"),
    "weights/empty.weights": refused("0 bytes", "41416"),
    "weights/cut-short.weights": refused("30001", "41416", "ends in layer"),
    "weights/too-long.weights": refused("41620", "41416"),
    "weights/backbone.conv.3": refused("41416", "backbone"),
    "weights/nan.weights": refused("layer 0", "NaN"),
    "weights/infinite.weights": refused("layer 7", "infinite"),
    **each("names/{}.names", "bom-crlf no-final-newline blank-lines-at-end spreadsheet", Expected(CLEAN)),
    "names/non-ascii.names": named("k\u0131rm\u0131z\u0131 kare", "蓝色圆"),
    "names/too-few.names": refused("has 1 name", "2 classes"),
    "names/data.yaml": refused("YAML", "one on each line"),
    **each("images/{}", "alpha.png palette.png rgb16.png plain.tif png-by-another-name.JPG", Expected(CLEAN)),
    **each("images/{}.jpg", "clean exif-3 exif-6 exif-8 progressive cmyk", Expected(CLEAN)),
    **each("images/{}.png", "gray-as-rgb gray gray16", Expected(GREY)),
    **each("images/cut-short.{}", "jpg png", refused("cut short")),
    "images/empty.jpg": refused("is empty"),
    "images/absent.jpg": refused("No such file"),
    "images/web-page.jpg": refused("HTML", "bytes"),
    "images/lfs-pointer.jpg": refused("Git LFS pointer", "bytes"),
}

# True positives, false positives and false negatives, for the four clean images and for one.
FOUR, ONE = (8, 0, 0), (2, 0, 0)

LISTS = "crlf bom trailing-spaces blank-lines backslashes cr-only utf-16 other-case quoted spreadsheet uris"

# A list stands in a .data file like the clean one, and a picture in such a list.
EVALUATION = {
    **each("data/{}.data", "clean bom-crlf space-in-path beside-file escaped-space utf-16", Expected(FOUR)),
    "data/no-valid.data": refused("no-valid.data", "no valid entry"),
    "data/nowhere.data": refused("nowhere.data:2", "messy/gone.txt", "messy/data/gone.txt"),
    "data/ansi.data": refused("ansi.data:1", "no such file"),
    "data/cvat.data": refused("cvat.data:2", 'remove "data/"'),
    "data/too-few.data": refused("too-few.names: has 1 name", "clean.cfg has 2 classes"),
    "names/data.yaml": refused("data.yaml"),
    **each("lists/{}.txt", LISTS, Expected(FOUR)),
    **each("lists/{}.txt", "ansi bytes", Expected(ONE)),
    "lists/one-missing.txt": Expected(FOUR, ("one-missing.txt:5", "set/gone.png", "No such file", "1 in all")),
    "lists/one-broken.txt": Expected(FOUR, ("one-broken.txt:5", "cut-short.jpg", "cut short", "1 in all")),
    "lists/with-empty.txt": Expected((8, 2, 0)),
    "lists/with-absent.txt": Expected((8, 2, 0), ("tried labels/absent.txt", "1 in all")),
    "lists/empty.txt": refused("empty.txt", "no images"),
    "lists/colab.txt": refused("colab.txt: has no usable image; 4 tried", 'remove "/content/drive/"'),
    **each("labels/{}.png", "bom-crlf tabs-blank-lines comma-separated float-class", Expected(ONE)),
    **each("labels/{}.png", "appended notepad turned", Expected(ONE)),
    **each("layouts/{}", "VOC/JPEGImages/a.png images/train/a.png case/a.Png images/both/a.png", Expected(ONE)),
    "layouts/Fotos für 测试/图 1 (copy).png": Expected(ONE),
    "labels/over-the-edge.png": Expected((2, 0, 1)),
    "labels/zero-size.png": Expected(ONE, ("zero-size.txt:3", "width is zero")),
    "labels/absent.png": refused("no image has a box"),
    "labels/class-from-one.png": refused("class-from-one.txt:2", "class 2", "0 to 1"),
    "labels/pixels.png": refused("pixels.txt:1", "26", "0 to 1"),
    "labels/six-columns.png": refused("six-columns.txt:1", "6 fields"),
}

TRAINED = True

# Each file takes the place of the clean one in its folder. Without weights, training starts from random ones.
TRAINING = {
    "cfg/batch-one.cfg": refused("batch=1 on line 2", "batch=64"),
    "cfg/both-batch-blocks.cfg": refused("batch=1 on line 3", "batch=16 on line 6"),
    "cfg/subdivisions-over-batch.cfg": Expected(TRAINED, ("subdivisions=64", "batch=16", "batch used is 16")),
    "cfg/diverges.cfg": refused("iteration", "learning_rate"),
    "weights/backbone.conv.3": Expected(TRAINED, ("Layers 0 to 2",)),
    "weights/too-long.weights": Expected(TRAINED, ("41620", "41416", "Layers 0 to")),
    "weights/finished.weights": refused("iteration 2000000", "max_batches=2", "clear"),
    "weights/cut-short.weights": refused("30001", "41416", "ends in layer"),
    "weights/nan.weights": refused("nan.weights", "layer 0"),
    **each("data/{}.data", "no-valid backup-missing escaped-space", Expected(TRAINED)),
    "data/backup-is-a-file.data": refused("set/0.txt is a file"),
    "data/many-faults.data": refused("too-few.names", "pixels.txt:1", "six-columns.txt:1", "gone.png", "2 in all"),
}
