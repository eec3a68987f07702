"""Models by name, against a server of our own. The command's tests go through the ways that a download fails."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import optional
import pytest
import samples
from samples import CLEAN, assert_found
from servers import SHAPES, FileServer, publish_shapes, send

import nightglass as ng
from nightglass._recipe import make_recipe


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    with FileServer(dict(SHAPES)) as server:
        for name, value in publish_shapes(server, tmp_path).items():
            monkeypatch.setenv(name, value)
        with pytest.raises(ng.Error) as refusal:
            ng.pull("yolov4-tiny")
        if refusal.type is ng.Error:
            optional.absent(str(refusal.value))
        server.requests.clear()
        yield server


def test_threads_that_load_one_name_download_it_once_and_silently(server, capfd):
    with ThreadPoolExecutor(4) as threads:
        models = list(threads.map(lambda _: ng.load("shapes", device="cpu"), range(4)))
    for model in *models, pickle.loads(pickle.dumps(models[0])):
        assert_found(model.detect(samples.PICTURE), CLEAN)
    assert sorted(name for name, _, _ in server.requests) == sorted(SHAPES)
    assert capfd.readouterr() == ("", "")


def test_the_library_takes_a_name_by_itself():
    """As C++ callers use it. `load` finds the files first, for the sake of Ctrl-C."""
    model = ng.Model(make_recipe("shapes", None, None, "cpu", "auto", *[None] * 6))
    assert_found(model.detect(samples.PICTURE), CLEAN)


def test_inspecting_and_training_take_names(server):
    assert ng.inspect("shapes").names == ("red square", "blue disc")
    assert server.ranges("shapes.weights") == []
    assert ng.Trainer("shapes", weights="shapes", device="cpu", clear=True).info.loaded_layers > 0


def test_pull_reports_progress_and_can_be_stopped(server):
    def hang(request, body):
        send(request, body, most=10_000)
        server.closing.wait(60)

    def interrupt(progress):
        if progress == ng.PullProgress("shapes.weights", 10_000, 41416):
            raise KeyboardInterrupt

    server.faults["shapes.weights"] = iter([hang])
    with pytest.raises(KeyboardInterrupt):
        ng.pull("shapes", progress=interrupt)
    assert not ng.known_models()[0].pulled

    heard = []
    pulled = ng.pull("shapes", progress=heard.append)
    assert heard[-1] == ng.PullProgress("shapes.weights", 41416, 41416)
    assert pulled.weights.read_bytes() == SHAPES["shapes.weights"]
    assert pulled == ng.known_models()[0]
    assert server.ranges("shapes.weights") == [None, "bytes=10000-"]
