"""Bulk detection. Ray is slow to start, so all that needs a cluster shares one run."""

import contextlib
import errno
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import PIL.Image
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import samples
from samples import IMAGES, MESSY, PICTURE, ROOT
from servers import FileServer

import nightglass as ng
from nightglass import _bulk_actor, bulk

FILES = {"model": "cfg/clean.cfg", "weights": "weights/clean.weights", "names": "names/clean.names"}
LOADING = {option: MESSY / file for option, file in FILES.items()}

# The command. Then, on the cluster that it has started, the manual's example and a job whose actor cannot load.
JOB = """
import sys
from pathlib import Path

import nightglass as ng
from nightglass._bulk_command import main

status = main(sys.argv[1:])
{example}
try:
    bulk.write(bulk.detect("demo", "photos", device="cuda:99", actors=1), "failed")
except ng.Error as error:
    Path("failure.txt").write_text(str(error))
sys.exit(status)
"""


def expected_row(model, source, image, **options):
    with PIL.Image.open(image) as picture:
        width, height = picture.size
    detections = [found._asdict() | {"box": list(found.box)} for found in model.detect(image, **options)]
    return {"source": source, "width": width, "height": height, "detections": detections, "error": None}


def wait_for(job, look):
    deadline = time.monotonic() + 240
    while not (found := look()):
        assert job.poll() is None, "the job ended early"
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def open_if_read(pipe):
    try:
        return os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
    except OSError as error:
        if error.errno != errno.ENXIO:
            raise
    return None


def descendants(process):
    parents = {}
    for status in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(status.parent.name)] = int(status.read_text().rpartition(")")[2].split()[1])
    family = [process]
    for member in family:
        family += [child for child, parent in parents.items() if parent == member]
    return family[1:]


def reader_of(pipe, job):
    for process in descendants(job.pid):
        with contextlib.suppress(OSError):
            if pipe in map(Path.readlink, Path(f"/proc/{process}/fd").iterdir()):
                return process
    return None


def kill_the_worker_that_reads(pipe, job):
    """A pipe among the images holds one worker in the middle of a batch. Its successor finds a picture there."""
    writer = wait_for(job, lambda: open_if_read(pipe))
    worker = wait_for(job, lambda: reader_of(pipe, job))
    shutil.copy(PICTURE, pipe.with_name(".next")).replace(pipe)
    os.kill(worker, signal.SIGKILL)
    os.close(writer)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The job's working folder, after the job."""
    folder = tmp_path_factory.mktemp("bulk").resolve()
    for name in "shapes/deeper", "photos":
        (folder / name).mkdir(parents=True)
    for i, pixels in enumerate(samples.varied_images(60)):
        PIL.Image.fromarray(pixels).save(folder / f"shapes/{'deeper/' * (i % 2)}{i:02}.png")
    (folder / "shapes/broken.png").write_bytes(PICTURE.read_bytes()[:60])
    os.mkfifo(pipe := folder / "shapes/deeper/20.png")
    shutil.copy(ROOT / "models/demo/demo.jpg", folder / "photos")

    (example,) = re.findall(r"^```py\n(.*?)^```", (ROOT / "docs/bulk.md").read_text(), re.MULTILINE | re.DOTALL)
    files = [
        LOADING["model"],
        "shapes",
        pipe.relative_to(folder),
        "--weights",
        LOADING["weights"],
        "--names",
        LOADING["names"],
    ]
    options = ["--output", "rows", "--threshold", "0.3", "--batch-size", "8", "--actors", "1", "--json"]
    command = [sys.executable, "-c", JOB.format(example=example), *files, *options]
    with FileServer({}) as proxy, (folder / "out.txt").open("w") as out:
        settings = {"PYTHONPATH": str(Path(ng.__file__).parents[1]), "RAY_ADDRESS": "", "http_proxy": proxy.address}
        job = subprocess.Popen(command, cwd=folder, env=os.environ | settings, stdout=out)
        try:
            kill_the_worker_that_reads(pipe, job)
            assert job.wait(240) == 1  # for the broken image
        finally:
            job.terminate()
            job.wait()
        (folder / "requests.json").write_text(json.dumps(proxy.requests))
    return folder


def test_every_image_appears_once_though_a_worker_was_killed(folder, model):
    rows = sorted(pq.read_table(folder / "rows").to_pylist(), key=lambda row: row["source"])
    sources = sorted(str(path.relative_to(folder)) for path in (folder / "shapes").rglob("*.png"))
    assert len(sources) == 62
    assert [row["source"] for row in rows] == sources
    for row in rows:
        if row["source"] == "shapes/broken.png":
            assert "broken.png" in row.pop("error")
            assert row == {"source": "shapes/broken.png", "width": None, "height": None, "detections": None}
        else:
            assert row == expected_row(model, row["source"], folder / row["source"], threshold=0.3)


def test_the_command_counts_and_marks_its_output(folder):
    assert json.loads((folder / "out.txt").read_text()) == {"output": "rows", "images": 62, "failed": 1}
    assert (folder / "rows/_SUCCESS").exists()
    assert all(pq.read_schema(file).equals(bulk.SCHEMA) for file in (folder / "rows").glob("*.parquet"))
    assert pq.read_table(folder / "rows").schema.metadata == {b"nightglass.format_version": b"1"}


def test_the_private_cluster_asks_no_cloud_where_it_is(folder):
    assert json.loads((folder / "requests.json").read_text()) == []


def test_the_manuals_example_reads_through_ray(folder):
    photo = "photos/demo.jpg"
    expected = expected_row(ng.load("demo", device="cpu"), photo, folder / photo, threshold=0.5)
    assert pq.read_table(folder / "results").to_pylist() == [expected]


def test_an_absent_device_ends_the_job_with_one_line(folder):
    assert re.fullmatch("the job failed: .*cuda.*", (folder / "failure.txt").read_text())
    assert list((folder / "failed").iterdir()) == []


def actor(folder=IMAGES, letterbox=None, expected=None, **loading):
    loading = LOADING | {"device": "cpu", "threads": 1} | loading
    expected = expected or _bulk_actor.checksum(ng.inspect(**loading))
    return _bulk_actor.Detector(loading, expected, (0.25, 0.45, letterbox, "darknet"), False, folder)


@pytest.mark.parametrize(("device", "threads"), [("cpu", 1), ("cpu", 3), ("reference", 2)])
def test_an_actor_gives_each_messy_image_what_detect_does(device, threads):
    names = sorted(path.name for path in IMAGES.iterdir())[:: 1 if device == "cpu" else 8]
    detector = actor(threads=threads, device=device, letterbox=True)
    assert detector.model.info.threads == threads
    table = detector(pa.table({"path": names}))
    assert table.schema == bulk.SCHEMA
    for name, row in zip(names, table.to_pylist(), strict=True):
        try:
            expected = [list(found.box) for found in detector.model.detect(IMAGES / name, letterbox=True)], None
        except ng.InputError as error:
            expected = [], str(error)
        assert ([found["box"] for found in row["detections"] or []], row["error"]) == expected


def test_odd_rows_become_errors_and_odd_names_stay_apart(tmp_path, model):
    shutil.copy(PICTURE, tmp_path / os.fsdecode(b"\xe9.png"))
    paths = [b"\xe9.png", b"\xe8.png", None, b"a\0b", b"elsewhere", b"empty"]
    contents = [None, None, None, None, PICTURE.read_bytes(), b""]
    rows = actor(tmp_path)(pa.table({"path": paths, "bytes": contents})).to_pylist()
    assert [row["error"] is None for row in rows] == [True, False, False, False, True, False]
    assert rows[0] == expected_row(model, r"\xe9.png", PICTURE)
    assert r"\xe8.png: cannot be read" in rows[1]["error"]
    assert rows[4] == expected_row(model, "elsewhere", PICTURE)


def test_pixels_that_the_model_refuses_become_an_error(tmp_path):
    PIL.Image.new("F", (8, 8), 255).save(tmp_path / "bright.tif")
    (row,) = actor(tmp_path)(pa.table({"path": ["bright.tif"]})).to_pylist()
    assert "floats such as 255" in row["error"]


def test_hidden_classes_are_left_out_as_by_the_command(tmp_path):
    (tmp_path / "one.names").write_text("dont_show\nblue disc\n")
    detector = actor(names=tmp_path / "one.names")
    (row,) = detector(pa.table({"path": [PICTURE.name]})).to_pylist()
    assert [found["name"] for found in row["detections"]] == ["blue disc"]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"threshold": 25}, ng.ArgumentError, "give 0.25"),
        ({"cpus": 0}, ng.ArgumentError, "cpus is 0"),
        ({"gpus": 2}, ng.ArgumentError, "gpus is 2"),
        ({"weights": MESSY / "weights/nan.weights"}, ng.InputError, "layer 0"),
        ({"precision": "int8"}, ng.InputError, "needs a calibration"),
        ({"images": []}, ng.ArgumentError, "images is empty"),
        ({"images": MESSY / "cfg"}, ng.InputError, "no images"),
    ],
)
def test_mistakes_show_before_ray_starts(options, error, words):
    with pytest.raises(error, match=words):
        bulk.detect(**LOADING | {"images": IMAGES} | options)
    assert "ray" not in sys.modules


def test_earlier_results_are_neither_doubled_nor_replaced(tmp_path):
    (tmp_path / "earlier.parquet").write_text("earlier")
    done = samples.start_python("-m", "nightglass.bulk", "demo", IMAGES, "--output", tmp_path)
    assert (done.returncode, done.stdout) == (1, "")
    assert "is not empty" in done.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_an_actor_refuses_weights_that_changed_during_the_job(tmp_path):
    weights = Path(shutil.copy(LOADING["weights"], tmp_path))
    expected = _bulk_actor.checksum(actor(weights=weights).model.info)
    weights.write_bytes(weights.read_bytes()[:-4] + b"\0\0\x80\x3f")
    with pytest.raises(ng.InputError, match="not those that the job began with"):
        actor(weights=weights, expected=expected)


def test_an_actor_runs_int8_and_refuses_a_calibration_that_changed(tmp_path):
    file = ng.quantize(LOADING["model"], PICTURE, tmp_path / "a.calibration", LOADING["weights"])
    model = actor(calibration=file).model
    assert model.info.precision == "int8"
    expected = _bulk_actor.checksum(model.info)
    ng.quantize(LOADING["model"], PICTURE, file, LOADING["weights"], tolerance=0)
    with pytest.raises(ng.InputError, match="not those that the job began with"):
        actor(calibration=file, expected=expected)


def test_unfinished_rows_are_not_read_and_keep_a_second_job_out(tmp_path):
    place = bulk._empty_folder(tmp_path)
    with bulk._staging_folder(*place) as staging:
        pq.write_table(actor()(pa.table({"path": [PICTURE.name]})), f"{staging}/0.parquet")
        assert pq.read_table(tmp_path, schema=bulk.SCHEMA).num_rows == 0
        with pytest.raises(ng.OutputError, match="another job"), bulk._staging_folder(*place):
            pass
        assert pq.read_table(staging).num_rows == 1
    assert list(tmp_path.iterdir()) == []
