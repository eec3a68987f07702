"""Pickled models, and multiprocessing."""

import copy
import pickle
import shutil

import pytest
from samples import DATA, PICTURE, ROOT, run_script

import nightglass as ng


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(DATA / "shapes", tmp_path / "shapes")


def test_a_pickle_loads_the_same_model_anywhere(folder, monkeypatch):
    model = ng.load("shapes", device="cpu", size=(96, 96), threads=1)
    info, found, pickled = model.info, model.detect(PICTURE), pickle.dumps(model)
    assert len(pickled) < 2000
    assert pickle.loads(pickled) is copy.deepcopy(model) is copy.copy(model) is model
    del model
    monkeypatch.chdir(ROOT)
    again = pickle.loads(pickled)
    assert (again.info, again.detect(PICTURE)) == (info, found)


def test_pickles_of_the_first_release_open(tmp_path):
    """Commit 6f0c888 wrote a model, one result for a black array, and its drawn picture."""
    model, found, drawn = pickle.loads((DATA / "first-release.pickle").read_bytes())
    assert (model.info.name, model.info.input, found.names) == ("demo", (3, 64, 64), ["RBC"])
    assert found[0].box == pytest.approx((-0.0499, 0.2763, 1.8735, 1.7190), abs=1e-4)
    drawn.save(tmp_path / "drawn.ppm")
    assert (tmp_path / "drawn.ppm").read_bytes().endswith(bytes([229, 38, 47]) * 4)


@pytest.mark.parametrize("change", [lambda file: file.write_text("square\ndisc\n"), lambda file: file.unlink()])
def test_changed_files_are_an_error(folder, change):
    model = ng.load(folder, device="cpu")
    change(folder / "shapes.names")
    with pytest.raises(ng.InputError, match=r"shapes\.names: changed"):
        pickle.loads(pickle.dumps(model))


def test_a_file_that_appears_is_an_error(folder):
    (folder / "shapes.names").rename("elsewhere")
    pickled = pickle.dumps(ng.load(folder, device="cpu"))
    shutil.move("elsewhere", folder / "shapes.names")
    with pytest.raises(ng.InputError, match=r"shapes\.names"):
        pickle.loads(pickled)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_pools(folder, tmp_path, method):
    script = """
        import multiprocessing, os, sys
        from pathlib import Path
        import pytest
        import nightglass as ng
        from samples import varied_images

        def count_use(model):
            model.uses = getattr(model, "uses", 0) + 1
            return model.uses

        if __name__ == "__main__":
            model = ng.load("shapes", device="cpu")
            images = varied_images(6)
            with multiprocessing.get_context(sys.argv[1]).Pool(1) as pool:
                assert pool.map(model.detect, images, chunksize=1) == model.detect(images)
                assert pool.map(count_use, [model] * 3, chunksize=1) == [1, 2, 3]
                with pytest.raises(ng.InputError, match="absent.png"):
                    pool.map(model.detect, ["absent.png"])
                Path("shapes/shapes.weights").write_bytes(b"")
                with pytest.raises(ng.InputError, match="changed"):
                    pool.map_async(model.detect, images).get(60)
    """
    run_script(script, tmp_path, method)


def test_fork_while_other_threads_are_inside_calls(tmp_path):
    script = """
        import asyncio, multiprocessing, threading
        import nightglass as ng
        from samples import PICTURE, load

        model = load()
        calls = [lambda: model.detect(PICTURE), lambda: asyncio.run(model.detect_async(PICTURE))]
        expected = calls[0]()
        stop = threading.Event()

        def check():
            assert [call() for call in calls] == [expected] * 2

        def repeat():
            while not stop.is_set():
                check()

        def child():
            check()
            assert load().detect(PICTURE) == expected

        check()
        threads = [threading.Thread(target=repeat) for _ in range(4)]
        for thread in threads:
            thread.start()
        try:
            for _ in range(15):
                process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
                process.start()
                process.join(60)
                assert process.exitcode == 0
        finally:
            stop.set()
    """
    run_script(script, tmp_path)
