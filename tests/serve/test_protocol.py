"""/v2, through NVIDIA's client and by hand."""

import base64
import json
import os
import random
import struct
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import tritonclient.http as triton
from command import CLEAN, MESSY, PICTURE, ROOT, assert_found, nightglass
from serve_command import DETECT, PNG, serving
from tritonclient.utils import InferenceServerException, np_to_triton_dtype, triton_to_np_dtype

SHARED = Path(os.environ.get("NIGHTGLASS_SHARED", ROOT / "../shared"))
PIXELS = np.asarray(PIL.Image.open(PICTURE).convert("RGB"))
INFER = "/v2/models/shapes/infer"
IMAGE = {"name": "image", "datatype": "BYTES", "shape": [1], "data": [base64.b64encode(PNG).decode()]}


@pytest.fixture
def client(server):
    with triton.InferenceServerClient(server.address) as connected:
        yield connected


def tensor(name, array, binary=True):
    return triton.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(
        array, binary
    )


def files(*contents):
    return tensor("image", np.array(contents, dtype=object))


def detections(result, image=0):
    """As /v1 has them."""
    count = result.as_numpy("counts")[image]
    columns = [result.as_numpy(name)[image, :count].tolist() for name in ["class_ids", "names", "scores", "boxes"]]
    return [
        {"class_id": class_id, "name": name if isinstance(name, str) else name.decode(), "score": score, "box": box}
        for class_id, name, score, box in zip(*columns, strict=True)
    ]


def expected(server, content, query=""):
    body = server.post(DETECT + query, content).body
    return json.loads(body, parse_float=lambda text: float(np.float32(text)))["detections"]


def test_health_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("shapes")
    assert client.is_model_ready("shapes.network", "1")
    assert not client.is_model_ready("shapes", "2")
    assert not client.is_model_ready("absent")
    about = client.get_server_metadata()
    assert nightglass("--version").out == f"{about['name']} {about['version']}\n"
    assert "binary_tensor_data" in about["extensions"]
    assert client.get_model_metadata("shapes")["inputs"] == [{"name": "image", "datatype": "BYTES", "shape": [-1]}]
    assert client.get_model_config("shapes")["input"] == [{"name": "image", "data_type": "TYPE_STRING", "dims": [-1]}]
    with pytest.raises(InferenceServerException, match='no model "absent"'):
        client.get_model_metadata("absent")


def test_every_model_takes_and_gives_what_its_metadata_says(client):
    names = [model["name"] for model in client.get_model_repository_index()]
    assert sorted(names) == [name + kind for name in ["colours", "shapes"] for kind in ["", ".network", ".pixels"]]
    for name in names:
        metadata = client.get_model_metadata(name, "1")
        (form,) = metadata["inputs"]
        shape = [2 if extent == -1 else extent for extent in form["shape"]]
        array = np.empty(shape, triton_to_np_dtype(form["datatype"]))
        array[...] = np.array(PNG, dtype=object) if form["datatype"] == "BYTES" else 1
        response = client.infer(name, [tensor(form["name"], array)], "1", request_id='"ü"').get_response()
        assert (response["model_name"], response["model_version"], response["id"]) == (name, "1", '"ü"')
        for given, said in zip(response["outputs"], metadata["outputs"], strict=True):
            assert (given["name"], given["datatype"], given["shape"][0]) == (said["name"], said["datatype"], 2)
            assert all(b in (a, -1) for a, b in zip(given["shape"], said["shape"], strict=True))


def test_files_give_darknets_boxes_in_padded_rows(server, client):
    contents = [PNG, b"P5 1 1 255\n\x80", (MESSY / "images/exif-6.jpg").read_bytes()]
    result = client.infer("shapes", [files(*contents)])
    assert_found({"detections": detections(result)}, CLEAN)
    assert [detections(result, i) for i in range(3)] == [expected(server, content) for content in contents]
    assert result.as_numpy("class_ids")[1].tolist() == [-1, -1]
    assert not result.as_numpy("boxes")[1].any()
    assert client.infer("shapes", [files(contents[1])]).as_numpy("boxes").shape == (1, 0, 4)


@pytest.mark.parametrize("binary", [True, False])
def test_pixels_give_the_boxes_of_their_file(server, client, binary):
    outputs = [
        triton.InferRequestedOutput(name, binary) for name in ["counts", "names", "scores", "class_ids", "boxes"]
    ]
    options = {"threshold": 0.001, "letterbox": True, "resize": "opencv"}
    batch = tensor("pixels", np.stack([PIXELS[::-1], PIXELS]), binary)
    result = client.infer("shapes.pixels", [batch], outputs=outputs, parameters=options, timeout=10**8, priority=1)
    assert detections(result, 1) == expected(server, PNG, "?threshold=0.001&letterbox=1&resize=opencv")
    assert detections(result, 0) != detections(result, 1)
    assert detections(client.infer("shapes.pixels", [tensor("pixels", PIXELS, binary)])) == expected(server, PNG)


@pytest.mark.parametrize("binary", [True, False])
def test_the_network_gives_the_outputs_of_run(client, shapes, tmp_path, binary):
    (form,) = client.get_model_metadata("shapes.network")["inputs"]
    batch = np.random.default_rng(1).random((2, *form["shape"][1:]), np.float32)
    np.save(tmp_path / "input.npy", batch)
    nightglass("run", shapes, "--input", tmp_path / "input.npy", "--output", tmp_path, "--device", "cpu")
    paths = sorted(tmp_path.glob("output_*.npy"), reverse=True)
    outputs = [triton.InferRequestedOutput(path.stem, binary ^ (i == 1)) for i, path in enumerate(paths)]
    result = client.infer("shapes.network", [tensor("input", batch, binary)], outputs=outputs)
    assert paths
    for path in paths:
        np.testing.assert_array_equal(result.as_numpy(path.stem), np.load(path), strict=True)


def test_a_classifier(client):
    pixels = np.full((2, 8, 8, 3), [[[[0, 255, 51]]], [[[51, 0, 255]]]], np.uint8)
    result = client.infer("colours.pixels", [tensor("pixels", pixels)], parameters={"top": 2})
    assert result.as_numpy("names").tolist() == [[b"green", b"blue"], [b"blue", b"red"]]
    best = np.e / (np.e + np.exp(0.2) + 1)
    assert result.as_numpy("scores")[:, 0] == pytest.approx([best, best])

    batch = tensor("input", pixels.transpose(0, 3, 1, 2) / np.float32(255))
    result = client.infer("colours.network", [batch], outputs=[triton.InferRequestedOutput("output_0", class_count=2)])
    labels = [label.decode().split(":") for label in result.as_numpy("output_0").flat]
    assert [label[1:] for label in labels] == [["1", "green"], ["2", "blue"], ["2", "blue"], ["0", "red"]]
    assert float(labels[0][0]) == pytest.approx(best)


def test_json_alone_as_kserve_sends_it(server):
    nested = IMAGE | {"shape": [1, 1], "data": [IMAGE["data"]], "parameters": None}
    request = {"model_name": "shapes", "id": None, "inputs": [nested], "outputs": [{"name": "names"}]}
    assert server.post(INFER, json.dumps(request)).ok == {
        "model_name": "shapes",
        "model_version": "1",
        "outputs": [{"name": "names", "datatype": "BYTES", "shape": [1, 2], "data": ["blue disc", "red square"]}],
    }


def test_base64_that_was_encoded_in_pieces(server):
    pieces = IMAGE | {"data": [(base64.b64encode(PNG[:100]) + base64.b64encode(PNG[100:])).decode()]}
    answers = [server.post(INFER, json.dumps({"inputs": [image]})).ok for image in [pieces, IMAGE]]
    assert answers[0] == answers[1]


def pixels(shape, data):
    return {"inputs": [{"name": "pixels", "datatype": "UINT8", "shape": shape, "data": data}]}


def floats(data, shape=(1, 3, 8, 8)):
    return {"inputs": [{"name": "input", "datatype": "FP32", "shape": shape, "data": data}]}


@pytest.mark.parametrize(
    ("model", "message", "words"),
    [
        ("shapes", '{"inputs": [', ["not JSON", "column 13"]),
        ("shapes", "[" * 100_000, ["nested"]),
        pytest.param("shapes", "[" + "\n" * 100_000, ["10000 line breaks"], id="line breaks"),
        ("shapes", [], ["array", "expected an object"]),
        ("shapes", {}, ['no "inputs"']),
        ("shapes", {"inputs": [IMAGE, IMAGE]}, ["2 inputs"]),
        ("shapes", {"inputs": [IMAGE], "id": 7}, ["id", "a string"]),
        ("shapes", {"inputs": [IMAGE], "more": [0] * 20_000}, ["10000 items"]),
        ("shapes", {"inputs": [IMAGE], "parameters": {"nms": 2}}, ["nms", "0 to 1"]),
        ("shapes", {"inputs": [IMAGE], "outputs": [{"name": "masks"}]}, ["masks", "boxes"]),
        ("shapes", {"inputs": [IMAGE], "outputs": [{"name": "boxes"}] * 2}, ["twice"]),
        ("shapes", {"inputs": [IMAGE | {"shape": [2]}]}, ["1 strings", "needs 2"]),
        ("shapes", {"inputs": [IMAGE | {"shape": [-1]}]}, ["-1", "whole number from 0"]),
        ("shapes", {"inputs": [IMAGE | {"shape": [0], "data": []}]}, ["[0]", "from 1"]),
        ("shapes", {"inputs": [IMAGE | {"data": ["AAAA"]}]}, ["image[0]", "not an image"]),
        ("shapes", {"inputs": [IMAGE | {"data": [None]}]}, ["numbers, strings"]),
        ("shapes", {"inputs": [IMAGE | {"parameters": {"shared_memory_region": "a"}}]}, ["shared memory"]),
        ("shapes", floats([0]), ["FP32", "BYTES", "shapes.network"]),
        ("shapes.pixels", pixels([1, 1, 1, 3], [0, 0, 256]), ["value 2", "256"]),
        ("shapes.pixels", pixels([1, 3, 8, 8], []), ["[1,3,8,8]", "[-1,-1,-1,3]"]),
        ("shapes.pixels", pixels([1, 2**31 - 1, 2**31 - 1, 3], []), ["pixels", "1000000"]),
        ("shapes.pixels", pixels([1, 2**62, 4, 3], []), [str(2**62)]),
        ("colours.network", floats([0] * 191), ["191 numbers", "needs 192"]),
        ("colours.network", floats([1e39] * 192), ["1e+39"]),
        ("colours.network", floats([0] * 191 + [255]), ["value 191", "0 to 1", "divide"]),
        ("colours.network", floats([0] * 192) | {"parameters": {"top": 1}}, ["top", "raw"]),
        ("colours.network", floats(["0"] * 192), ["strings"]),
        ("colours.network", floats([], [1, 3, 9, 8]), ["[1,3,9,8]", "[-1,3,8,8]"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) and value else "",
)
def test_a_malformed_request_is_named(server, model, message, words):
    body = message if isinstance(message, str) else json.dumps(message)
    server.post(f"/v2/models/{model}/infer", body).assert_refused(400, *words)


def test_malformed_binary_data_is_named(server, client):
    def post(data, size=None, json_length=None):
        form = {"name": "image", "datatype": "BYTES", "shape": [1]}
        header = json.dumps({"inputs": [form | {"parameters": {"binary_data_size": size or len(data)}}]}).encode()
        return server.post(INFER, header + data, {"Inference-Header-Content-Length": json_length or len(header)})

    whole = struct.pack("<I", len(PNG)) + PNG
    assert post(whole).status == 200
    post(whole, json_length=10**9).assert_refused(400, "Inference-Header-Content-Length", "1000000000")
    post(whole, size=2**64 - 1).assert_refused(400, f"{len(whole)} bytes follow", str(2**64 - 1))
    post(whole + b"!").assert_refused(400, f"{len(whole) + 1} bytes", f"needs {len(whole)}")
    for data in whole[:-1], b"\xff\xff\xff\xff", b"\1":
        post(data).assert_refused(400, "element 0", "cut short")
    with pytest.raises(InferenceServerException, match="value 0 of input is nan"):
        client.infer("colours.network", [tensor("input", np.full((1, 3, 8, 8), np.nan, np.float32))])
    with pytest.raises(InferenceServerException, match="1025 images, and the limit is 1024"):
        client.infer("shapes", [files(*[b"x"] * 1025)])


def test_damaged_json_gets_an_answer(server):
    request = pixels([1, 1, 2, 3], [[1, 2, 3], [4, 5, 6]]) | {"parameters": {"top": 1}, "outputs": [{"name": "names"}]}
    text = json.dumps(request)
    generator = random.Random(1)
    for _ in range(300):
        start = generator.randrange(len(text))
        damaged = text[:start] + generator.choice(["", "[]", "{}", "null", "-1", "9e9", '"data"']) + text[start + 1 :]
        assert server.post("/v2/models/colours.pixels/infer", damaged).status in (200, 400, 413), damaged


def test_the_manuals_example(server, capsys):
    example = (ROOT / "docs/serve.md").read_text().partition("```py\n")[2].partition("```")[0]
    for theirs, ours in ("127.0.0.1:8000", server.address), ("photo.jpg", str(PICTURE)), ("demo", "shapes"):
        example = example.replace(theirs, ours)
    exec(example)
    assert "blue disc" in capsys.readouterr().out


@pytest.mark.skipif(not (SHARED / "data").exists(), reason="needs the shared data")
def test_the_recorded_boxes_of_the_trained_models():
    data = SHARED / "data"
    records = {path.stem: json.loads(path.read_text()) for path in data.glob("expected/detections/*.json")}
    compared = 0
    with serving(*[data / "models" / name for name in records]) as server:
        client = triton.InferenceServerClient(server.address)
        for name, record in records.items():
            for image in [image for image in record["images"] if image["image"].endswith(".png")]:
                for fit in "stretch", "letterbox":
                    content = (data / image["image"]).read_bytes()
                    result = client.infer(name, [files(content)], parameters={"letterbox": fit == "letterbox"})
                    for found, recorded in zip(detections(result), image[fit], strict=True):
                        left, top, width, height = np.divide(found["box"], [image["width"], image["height"]] * 2)
                        box = [left + width / 2, top + height / 2, width, height]
                        assert found["name"] == recorded["name"]
                        assert [found["score"], *box] == pytest.approx([recorded["score"], *recorded["box"]], abs=1e-4)
                        compared += 1
        client.close()
    assert compared > 50
