"""/v1: a picture in, and the command's JSON out."""

import io
import random
import re
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import PIL.Image
import pytest
from command import CLEAN, MESSY, PICTURE, assert_found, nightglass
from serve_command import DETECT, PNG, Answer, form, serving, shapes_model


def encoded(size, kind, **options):
    file = io.BytesIO()
    PIL.Image.new("RGB", size).save(file, kind, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("image", "query", "options"),
    [
        ("clean.png", "", []),
        ("clean.jpg", "?threshold=0.001&nms=0", ["--threshold", "0.001", "--nms", "0"]),
        ("clean.png", "?letterbox=True&resize=opencv", ["--letterbox", "--resize", "opencv"]),
        ("clean.png", "?tile&classes=1,0&agnostic_nms=1", ["--tile", "--classes", "1,0", "--agnostic-nms"]),
        ("exif-6.jpg", "", []),
        ("exif-6.jpg", "?ignore_exif", ["--ignore-exif"]),
        ("plain.tif", "?timeout=1e300&", []),
    ],
)
def test_the_answer_is_the_line_that_detect_prints(server, shapes, image, query, options):
    line = nightglass("detect", shapes, image, "--json", "--device", "cpu", *options, cwd=MESSY / "images").out
    content = (MESSY / "images" / image).read_bytes()
    assert server.post(DETECT + query, *form((f'name="any"; filename="{image}"', content))).body.decode() == line
    assert server.post(DETECT + query, content).body.decode() == line.replace(image, "image")


def test_every_messy_image_gets_what_detect_makes_of_it(server, shapes):
    names = sorted(path.name for path in (MESSY / "images").iterdir())
    lines = nightglass("detect", shapes, *names, "--json", "--device", "cpu", cwd=MESSY / "images", status=1).lines
    for name, line in zip(names, lines, strict=True):
        answer = server.post(DETECT, *form((f'name=image; filename="{name}"', (MESSY / "images" / name).read_bytes())))
        assert (answer.status, answer.json) == ((400, {"error": line["error"]}) if "error" in line else (200, line))


def test_a_classifier_answers_as_classify_does(server, colours):
    line = nightglass("classify", colours, PICTURE, "--json", "--device", "cpu", "--top", 2).only
    assert server.post("/v1/classify/colours?top=2", PNG).ok == line | {"source": "image"}
    server.post("/v1/detect/colours", PNG).assert_refused(400, "classifier", "/v1/classify/colours")
    server.post("/v1/classify/shapes", PNG).assert_refused(400, "detector", DETECT)


def test_no_option_is_ignored(server):
    assert_found(server.post(DETECT + "?top=1", PNG).ok, CLEAN[:1])
    best, second, _ = server.post("/v1/classify/colours", PNG).ok["classes"]
    between = (best["score"] + second["score"]) / 2
    assert server.post(f"/v1/classify/colours?threshold={between}", PNG).ok["classes"] == [best]
    server.post("/v1/classify/colours?letterbox", PNG).assert_refused(400, "letterbox", "detectors")
    server.post("/v2/models/shapes.network/infer?threshold=0.5", b"{}").assert_refused(400, "threshold", "raw")


def test_bodies_as_clients_send_them(server):
    assert_found(server.post(DETECT, iter([PNG[:100], PNG[100:]])).ok, CLEAN)  # in chunks
    assert_found(server.post(DETECT, PNG, {"Content-Type": "application/x-www-form-urlencoded"}).ok, CLEAN)  # curl's
    assert_found(server.post(DETECT, *form(("name=image", PNG))).ok, CLEAN)
    body, _ = form(("name=threshold", b"0.999"), (r'filename="a; \"b\" ü.png"; name=x', PNG), boundary="a;b")
    answer = server.post(DETECT, b"preamble\r\n" + body, {"content-type": 'Multipart/Form-Data; x; Boundary="a;b"'}).ok
    assert answer["source"] == 'a; "b" ü.png'
    assert_found(answer, CLEAN[:1])
    with server.begin(DETECT, PNG, 0, "Expect: 100-continue\r\n") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        connection.sendall(PNG)
        assert_found(Answer.read(connection).ok, CLEAN)


def test_callers_at_once_each_get_their_own_answer(server):
    images = [(MESSY / f"set/{i}.png").read_bytes() for i in range(4)]
    alone = [server.post(DETECT, image).body for image in images]
    assert len(set(alone)) == 4
    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(lambda image: server.post(DETECT, image).body, images * 16)) == alone * 16


@pytest.mark.parametrize(
    ("target", "status", "words"),
    [
        (DETECT + "?threshold=1.5", 400, ["threshold", "1.5", "0 to 1"]),
        (DETECT + "?nms=nan", 400, ["nms", "nan"]),
        (DETECT + "?letterbox=perhaps", 400, ["letterbox", "true or false"]),
        (DETECT + "?classes=dog", 400, ["dog", "blue disc"]),
        (DETECT + "?resize=pillow", 400, ["pillow", "opencv"]),
        (DETECT + "?timeout=0", 400, ["timeout", "more than 0"]),
        (DETECT + "?treshold=0.5", 400, ["treshold", "threshold"]),
        ("/v1/detect/shape%ff", 404, ["shape\\xff", "shapes", "colours"]),
        ("/v3", 404, ["/v3", "openapi.json"]),
        ("/metrics", 405, ["POST", "GET"]),
    ],
)
def test_a_wrong_target_is_named(server, target, status, words):
    server.post(target, PNG).assert_refused(status, *words)


@pytest.mark.parametrize(
    ("name", "cause"), [("cut-short.jpg", "cut short"), ("empty.jpg", "empty"), ("web-page.jpg", "HTML")]
)
def test_a_bad_picture_is_named(server, name, cause):
    content = (MESSY / "images" / name).read_bytes()
    server.post(DETECT, content).assert_refused(400, cause)


def test_a_bad_form_is_named(server):
    picture = ('name=image; filename="a.png"', PNG)
    body, headers = form(picture)
    server.post(DETECT, body, {"Content-Type": "multipart/form-data"}).assert_refused(400, "no boundary")
    server.post(DETECT, PNG, headers).assert_refused(400, "frontier", "not in the body")
    server.post(DETECT, body[:-20], headers).assert_refused(400, "cut short")
    server.post(DETECT, body.replace(b"Disposition", b"Type"), headers).assert_refused(400, "Content-Disposition")
    server.post(DETECT, *form(picture, picture)).assert_refused(400, "2 files")
    server.post(DETECT, *form(("name=nms", b"0"))).assert_refused(400, "0 files")
    server.post(DETECT, *form(picture, *[("name=nms", b"0")] * 40)).assert_refused(400, "32 fields")
    server.post(DETECT, PNG, {"Content-Encoding": "gzip"}).assert_refused(415, "gzip")


def test_damaged_forms_get_an_answer(server):
    body, headers = form(("name=nms", b"0.5"), ('name="image"; filename="a.ppm"', b"P6 1 1 255\nrgb"))
    generator = random.Random(1)
    for _ in range(200):
        start = generator.randrange(len(body))
        damaged = body[:start] + generator.choice([b"", b'"', b";", b"\r\n", b"=", b"\\"]) + body[start + 2 :]
        assert server.post(DETECT, damaged, headers).status in (200, 400)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "BMP", "PPM"])
def test_pixels_are_limited_by_the_header(server, kind):
    content = encoded((1001, 1000), kind, **({"compression": "tiff_lzw"} if kind == "TIFF" else {}))
    header_alone = content[:2000] if kind in ("BMP", "PPM", "JPEG") else content
    server.post(DETECT, header_alone).assert_refused(400, "1001x1000 pixels", "1000000")


def test_the_limits_themselves_are_allowed(server):
    assert server.post(DETECT, encoded((1000, 1000), "PNG")).ok["width"] == 1000
    assert_found(server.post(DETECT, PNG.ljust(2 << 20, b"\0")).ok, CLEAN)


def test_a_large_body_is_refused_however_it_comes(server):
    # This client reads nothing until it has sent everything, which is more than the sockets hold.
    server.post(DETECT, bytes(40 << 20)).assert_refused(413, str(40 << 20), str(2 << 20), "--max-body")
    server.post(DETECT, iter([bytes(1 << 20)] * 3)).assert_refused(413, "at least", str(2 << 20))
    for headers in "", "Expect: 100-continue\r\n":
        with server.begin(DETECT, bytes((2 << 20) + 1), 0, headers) as connection:
            Answer.read(connection).assert_refused(413, str((2 << 20) + 1))


@pytest.mark.parametrize(
    ("rest", "status"),
    [
        ("Content-Length: many\r\n\r\n", 400),
        ("Content-Length: -1\r\n\r\n", 400),
        (f"Content-Length: {10**30}\r\n\r\n", 413),
        ("Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400),
        ("Transfer-Encoding: gzip\r\n\r\n", 400),
        ("no colon\r\n\r\n", 400),
        (f"X-Long: {'x' * 100_000}\r\n\r\n", 431),
    ],
    ids=lambda value: str(value)[:24],
)
def test_broken_http_is_refused(server, rest, status):
    with server.connect() as connection:
        connection.sendall(f"POST {DETECT} HTTP/1.1\r\nHost: test\r\n{rest}".encode())
        assert Answer.read(connection).status == status


def test_a_client_that_leaves_does_no_harm(server):
    for sent in 0, 100, None:
        with server.begin(DETECT, PNG, sent) as connection:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # with a reset
    with server.begin(DETECT, PNG, 100) as connection:
        connection.shutdown(socket.SHUT_WR)
        connection.settimeout(30)  # half of --client-timeout
        assert connection.recv(1) == b""
    assert_found(server.post(DETECT, PNG).ok, CLEAN)


def test_a_request_names_no_path_and_no_address(server, shapes):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/a.png"
        for place in str(PICTURE), address:
            server.post(DETECT, place.encode()).assert_refused(400, "not an image")
            server.post(DETECT, *form((f'name=image; filename="{place}"', b""))).assert_refused(400, "empty")
            server.post(f"{DETECT}?url={place}", b"").assert_refused(400, "not an option")
            server.post(f"/v1/detect/{place}", PNG).assert_refused(404, "no model")
            request = f'{{"inputs": [{{"name": "image", "datatype": "BYTES", "shape": [1], "data": ["{place}"]}}]}}'
            server.post("/v2/models/shapes/infer", request).assert_refused(400, "no path or address")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    for path in f"{shapes}/model.cfg", f"/../..{shapes}/model.cfg", "/v2/models/demo":
        assert server.get(path).status == 404


def test_the_servers_options_are_the_defaults_and_hidden_classes_stay_hidden(tmp_path):
    folder = shapes_model(tmp_path / "a b", ["dont_show", "disc"])
    line = nightglass("detect", folder, PICTURE, "--json", "--device", "cpu", "--letterbox", "--nms", 0).only
    assert {found["name"] for found in line["detections"]} == {"disc"}
    with serving(folder, "--letterbox", "--nms", 0) as server:
        assert server.post("/v1/detect/a%20b", PNG).ok["detections"] == line["detections"]


def test_every_path_of_the_description_answers(server):
    description = server.get("/openapi.json").ok
    for path, methods in description["paths"].items():
        name = "colours" if "classify" in path else "shapes"
        for method in methods:
            answer = server.request(method.upper(), path.format(name=name, version=1), PNG)
            assert answer.status == (400 if path.endswith("infer") else 200), path
    options = [one["name"] for one in description["components"]["parameters"].values() if one["in"] == "query"]
    known = server.post(DETECT + "?x", PNG).json["error"].partition("expected ")[2]
    assert sorted(options) == sorted(re.split(", | or ", known))
