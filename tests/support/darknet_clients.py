"""A ctypes client of libdarknet.so for each generation, which knows only what Darknet's clients know."""

import ctypes as c
from dataclasses import dataclass

import numpy as np
from darknet_command import BINARY

FLOATS, INTS, INT, FLOAT, TEXT, NET = (
    c.POINTER(c.c_float),
    c.POINTER(c.c_int),
    c.c_int,
    c.c_float,
    c.c_char_p,
    c.c_void_p,
)


def structure(*fields):
    return type("Structure", (c.Structure,), {"_fields_": fields})


IMAGE = structure(("w", INT), ("h", INT), ("c", INT), ("data", FLOATS))
METADATA = structure(("classes", INT), ("names", c.POINTER(TEXT)))
PIXEL_BOX = structure(("box", c.c_uint * 4), ("prob", FLOAT), ("ids", c.c_uint * 3), ("position", FLOAT * 3))
FIELDS = [
    *[("box", FLOAT * 4), ("classes", INT), ("best", INT), ("prob", FLOATS), ("mask", FLOATS)],
    *[("objectness", FLOAT), ("sort_class", INT), ("uc", FLOATS), ("points", INT), ("embeddings", FLOATS)],
    *[("embedding_size", INT), ("sim", FLOAT), ("track_id", INT)],
]
HANK_AI_FIELDS = [*FIELDS[:7], ("sort_score", FLOAT), *FIELDS[7:]]


@dataclass
class Found:
    box: list
    objectness: float
    scores: dict


class Client:
    def __init__(self, folder, fields, size):
        self.library = c.CDLL(BINARY.parents[1] / "lib" / folder / "libdarknet.so")
        self.letterboxes = folder == "darknet-pjreddie"
        detection = structure(*fields)
        assert c.sizeof(detection) == size
        array = c.POINTER(detection)
        lists = c.POINTER(structure(("count", INT), ("array", array)))
        letter = [] if self.letterboxes else [INT]
        for name, (result, *arguments) in {
            "load_network": (NET, TEXT, TEXT, INT),
            "load_network_custom": (NET, TEXT, TEXT, INT, INT),
            "free_network_ptr": (None, NET),
            "network_width": (INT, NET),
            "network_height": (INT, NET),
            "get_metadata": (METADATA, TEXT),
            "cuda_set_device": (None, INT),
            "init_cpu": (None,),
            "reset_rnn": (None, NET),
            "make_image": (IMAGE, INT, INT, INT),
            "load_image_color": (IMAGE, TEXT, INT, INT),
            "letterbox_image": (IMAGE, IMAGE, INT, INT),
            "copy_image_from_bytes": (None, IMAGE, TEXT),
            "rgbgr_image": (None, IMAGE),
            "free_image": (None, IMAGE),
            "network_predict_image": (FLOATS, NET, IMAGE),
            "network_predict_image_letterbox": (FLOATS, NET, IMAGE),
            "network_predict_ptr": (FLOATS, NET, FLOATS),
            "network_predict": (FLOATS, NET, FLOATS),
            "get_network_boxes": (array, NET, INT, INT, FLOAT, FLOAT, INTS, INT, INTS, *letter),
            "make_network_boxes": (array, NET, FLOAT, INTS),
            "do_nms_sort": (None, array, INT, INT, FLOAT),
            "do_nms_obj": (None, array, INT, INT, FLOAT),
            "free_detections": (None, array, INT),
            "network_predict_batch": (lists, NET, IMAGE, INT, INT, INT, FLOAT, FLOAT, INTS, INT, INT),
            "free_batch_detections": (None, lists, INT),
            "free_ptrs": (None, c.c_void_p, INT),
        }.items():
            function = getattr(self.library, name)
            function.restype, function.argtypes = result, arguments
            setattr(self, name, function)

    def load(self, cfg="cfg/clean.cfg", weights="weights/clean.weights", batch=1):
        return self.load_network_custom(str(cfg).encode(), str(weights).encode(), 0, batch)

    def array(self, net, size=(128, 96), threshold=0.25, relative=0, letter=0, class_map=None):
        count = INT(-1)
        last = [] if self.letterboxes else [letter]
        return self.get_network_boxes(net, *size, threshold, 0.5, class_map, relative, count, *last), count.value

    def boxes(self, net, suppress=None, nms=0.45, **how):
        array, count = self.array(net, **how)
        if suppress and count > 0:
            suppress(array, count, array[0].classes, nms)
        found = read(array, count)
        self.free_detections(array, count)
        return found

    def detect(self, net, image):
        self.network_predict_image(net, image)
        return self.boxes(net, self.do_nms_sort, size=(image.w, image.h))


def pixels(image):
    return np.ctypeslib.as_array(image.data, (image.c, image.h, image.w))


def read(array, count):
    """Those with a score."""
    found = [
        Found(one.box[:], one.objectness, {k: score for k, score in enumerate(one.prob[: one.classes]) if score > 0})
        for one in array[:count]
    ]
    return [one for one in found if one.scores]


CURRENT = Client("", FIELDS, 88)
JUNE_2020 = Client("darknet-2020", FIELDS[:9], 64)
PJREDDIE = Client("darknet-pjreddie", FIELDS[:7], 48)
HANK_AI = Client("darknet-hank-ai", HANK_AI_FIELDS, 96)
