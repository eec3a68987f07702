"""The ways in. Each does the same jobs on files in the working folder, and gives its outcome in the same form."""

import json
import os
import re
import subprocess
import warnings
from dataclasses import dataclass
from pathlib import Path

from darknet_command import BINARY

CFG, WEIGHTS = "cfg/clean.cfg", "weights/clean.weights"
LAUNCHER = []  # what a test puts before every program


@dataclass
class Outcome:
    ok: bool
    said: str  # errors, warnings and notes
    result: object = None  # rows of name, score, left, top, width and height; or TP, FP and FN


def run(program, *arguments, **options):
    environment = os.environ | {"NIGHTGLASS_DEVICE": "cpu"}
    command = [*LAUNCHER, BINARY.with_name(program), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, env=environment, timeout=300, **options)
    out, err = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
    assert done.returncode in (0, 1), err
    return done.returncode == 0, out, err


def counts_in(text):
    found = re.search(r"TP = (\d+), FP = (\d+), FN = (\d+)", text)
    return found and tuple(map(int, found.groups()))


def data_with(names):
    Path("names.data").write_text(f"classes=2\nnames={names}\n")
    return "names.data"


class Command:
    def detect(self, cfg, weights, names, image):
        arguments = [cfg, image, "--weights", weights, "--names", names, "--device", "cpu", "--json"]
        ok, out, err = run("nightglass", "detect", *arguments)
        found = json.loads(out or "{}").get("detections", [])
        return Outcome(ok, err, [(one["name"], one["score"], *one["box"]) for one in found])

    def evaluate(self, data):
        ok, out, err = run("nightglass", "eval", data, CFG, "--weights", WEIGHTS, "--device", "cpu", "--json")
        return Outcome(ok, err, tuple(json.loads(out)[key] for key in ("tp", "fp", "fn")) if out else None)

    def train(self, data, cfg, weights):
        start = ["--weights", weights] if weights else []
        ok, _, err = run("nightglass", "train", data, cfg, *start, "--device", "cpu", "--overwrite")
        return Outcome(ok, err)


class Cpp:
    def call(self, *arguments):
        ok, out, err = run("cpp_client", *arguments)
        assert err == ""
        return Outcome(ok, out)

    def detect(self, cfg, weights, names, image):
        outcome = self.call("detect", cfg, weights, names, image)
        rows = [line.split("\t") for line in outcome.said.splitlines() if line.startswith("found\t")]
        outcome.result = [(name, *map(float, numbers)) for _, name, *numbers in rows]
        return outcome

    def evaluate(self, data):
        outcome = self.call("evaluate", data, CFG, WEIGHTS)
        outcome.result = counts_in(outcome.said)
        return outcome

    def train(self, data, cfg, weights):
        return self.call("train", data, cfg, weights)


class Python:
    def call(self, job):
        import nightglass as ng

        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                outcome = Outcome(True, "", job(ng))
            except ng.Error as error:
                outcome = Outcome(False, str(error))
        outcome.said += "".join(f"\nwarning: {warning.message}" for warning in caught)
        return outcome

    def detect(self, cfg, weights, names, image):
        def job(ng):
            return [(one.name, one.score, *one.box) for one in ng.load(cfg, weights, names, "cpu").detect(image)]

        return self.call(job)

    def evaluate(self, data):
        def job(ng):
            counts = ng.evaluate(data, ng.load(CFG, WEIGHTS, device="cpu")).counts
            return counts.tp, counts.fp, counts.fn

        return self.call(job)

    def train(self, data, cfg, weights):
        outcome = self.call(lambda ng: ng.train(data, cfg, weights or None, device="cpu", overwrite=True).problems)
        outcome.said += "\n".join(map(str, outcome.result or []))
        return outcome


class Darknet:
    def detect(self, cfg, weights, names, image):
        return self.test(data_with(names), cfg, weights, image)

    def test(self, *arguments, **options):
        ok, out, err = run("darknet", "detector", "test", *arguments, "-ext_output", "-dont_show", **options)
        rows = re.findall(r"(.+): (\d+)%\t\(left_x: +(\S+) +top_y: +(\S+) +width: +(\S+) +height: +(\d+)", out)
        return Outcome(ok, err, [(name, int(score) / 100, *map(int, box)) for name, score, *box in rows])

    def evaluate(self, data):
        ok, out, err = run("darknet", "detector", "map", data, CFG, WEIGHTS)
        # As all its commands do, it gives its results and then status 1 if a picture could not be read.
        return Outcome(ok or ("left out with their labels" in err and "mAP@" in out), err, counts_in(out))

    def train(self, data, cfg, weights):
        ok, _, err = run("darknet", "detector", "train", data, cfg, *filter(None, [weights]), "-dont_show")
        return Outcome(ok, err)


class Libdarknet:
    """It only detects, and has standard error alone to tell of a failure."""

    def __init__(self, capfd):
        self.capfd = capfd

    def detect(self, cfg, weights, names, image):
        from darknet_clients import CURRENT as dn

        metadata = dn.get_metadata(data_with(names).encode())
        net, picture = dn.load(cfg, weights), dn.load_image_color(image.encode(), 0, 0)
        said = self.capfd.readouterr().err
        outcome = Outcome(not re.search("nightglass: (load_|get_metadata: (?!warning))", said), said, [])
        for found in dn.detect(net, picture) if outcome.ok else []:
            x, y, width, height = found.box
            box = (x - width / 2, y - height / 2, width, height)
            outcome.result += [(metadata.names[k].decode(), score, *box) for k, score in found.scores.items()]
        dn.free_image(picture)
        dn.free_network_ptr(net)
        return outcome


# Python cannot load a sanitized library.
PROGRAMS = [Command, Cpp, Darknet]
WAYS = PROGRAMS if "NIGHTGLASS_BIN" in os.environ else [*PROGRAMS, Python, Libdarknet]
