"""The model files of tests/data/messy, and what the command and the package must both make of them."""

import re

# Pairs of a kind and a file's name.
SAME_AS_CLEAN = [
    *(("cfg", f"{name}.cfg") for name in ["crlf", "cr-only", "bom", "spacing", "diverges"]),
    *(("cfg", f"{name}.cfg") for name in ["batch-one", "both-batch-blocks", "subdivisions-over-batch"]),
    ("weights", "finished.weights"),
    *(("names", f"{name}.names") for name in ["bom-crlf", "no-final-newline", "blank-lines-at-end"]),
]

# With the words that the refusal must have.
REFUSED = [
    ("cfg", "filters-mismatch.cfg", ["66", "255", "75", "21"]),
    ("cfg", "size-not-multiple.cfg", ["width", "72", "64", "80"]),
    ("cfg", "typo-section.cfg", ["51", "upsample"]),
    ("cfg", "typo-activation.cfg", ["25", "leaky"]),
    ("cfg", "web-page.cfg", ["HTML"]),
    ("weights", "web-page.weights", ["HTML"]),
    ("weights", "lfs-pointer.weights", ["Git LFS pointer"]),
    ("weights", "empty.weights", ["is empty"]),
    ("weights", "cut-short.weights", ["30001", "41416", "layer"]),
    ("weights", "too-long.weights", ["41620", "41416"]),
    ("weights", "nan.weights", ["layer 0"]),
    ("weights", "backbone.conv.3", ["41416"]),
    ("names", "too-few.names", ["clean.cfg", "1", "2"]),
]


def assert_mentions(message, words):
    for word in words:
        assert re.search(rf"(?<!\d){re.escape(word)}(?!\d)", message), f"{word!r} is not in {message!r}"
