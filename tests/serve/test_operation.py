"""Starting and stopping, load, slow clients, keys, TLS and metrics."""

import base64
import http.client
import io
import json
import os
import select
import signal
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import PIL.Image
import pytest
from command import BINARY, CLEAN, ENVIRONMENT, ROOT, assert_found, library_path_with, nightglass
from serve_command import DETECT, PNG, Answer, serving, wait_for

# It takes long enough for requests to pile up behind it, and no more memory than the picture.
SLOW = b"P2 1000 1000 255\n" + b"0 " * 1_000_000
KIB = 1024


def is_closed(connection):
    with suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


def send_together(server, stack, count, path=DETECT):
    """Requests that all end at once, while the server is held still."""
    before = server.metric("buffered_bytes")
    connections = [stack.enter_context(server.begin(path, SLOW, -1)) for _ in range(count)]
    wait_for(lambda: server.metric("buffered_bytes") >= before + count * (len(SLOW) - 1))
    server.process.send_signal(signal.SIGSTOP)
    for connection in connections:
        connection.sendall(SLOW[-1:])
    server.process.send_signal(signal.SIGCONT)
    return connections


def test_a_full_queue_refuses_and_other_models_go_on(shapes, colours):
    with serving(shapes, colours, "--threads", 1, "--queue", 2) as server, ExitStack() as stack:
        connections = send_together(server, stack, 20)
        assert server.post("/v1/classify/colours", PNG).status == 200
        answers = [Answer.read(connection) for connection in connections]
        refused = [answer for answer in answers if answer.status != 200]
        assert 1 <= len(refused) <= 20 - (2 + 2)  # two workers, and two places in the queue
        for answer in refused:
            answer.assert_refused(429, "queue of shapes", "--queue")
            assert answer.headers["Retry-After"] == "1"
        assert server.metric("requests_total", code=429, model="shapes") == len(refused)
        assert server.metric("buffered_bytes") == 0
        assert_found(server.post(DETECT, PNG).ok, CLEAN)


def test_a_deadline_spares_the_work(server, shapes):
    before = server.metric("images_total")
    server.post(DETECT + "?timeout=1e-9", PNG).assert_refused(504, "deadline")
    image = {"name": "pixels", "datatype": "UINT8", "shape": [100, 100, 3], "data": [0] * 30_000}
    request = json.dumps({"inputs": [image], "parameters": {"timeout": 1}})
    server.post("/v2/models/shapes.pixels/infer", request).assert_refused(504, "deadline")
    assert server.metric("images_total") == before
    with serving(shapes, "--timeout", "1e-9") as hasty:
        hasty.post(DETECT + "?timeout=60", PNG).assert_refused(504, "deadline")


def test_slow_clients_hold_up_no_other(shapes):
    with serving(shapes, "--threads", 1, "--queue", 0) as server, ExitStack() as stack:
        for _ in range(100):
            stack.enter_context(server.connect())
            stack.enter_context(server.connect()).sendall(b"POST /v1/det")
        uploads = [stack.enter_context(server.begin(DETECT, PNG, 100)) for _ in range(100)]
        assert_found(server.post(DETECT, PNG).ok, CLEAN)
        for connection in uploads[:3]:
            connection.sendall(PNG[100:])
            assert_found(Answer.read(connection).ok, CLEAN)


def test_slow_clients_give_way_when_bytes_or_sockets_run_short(shapes):
    limits = ["--max-body", "100K", "--max-buffered", "200K", "--max-connections", 8]
    padded = PNG.ljust(100 * KIB, b"\0")
    with serving(shapes, *limits) as server, ExitStack() as stack:
        first = stack.enter_context(server.begin(DETECT, padded, -1))
        wait_for(lambda: server.metric("buffered_bytes") == len(padded) - 1)
        second = stack.enter_context(server.begin(DETECT, padded, -1))
        wait_for(lambda: server.metric("buffered_bytes") == 2 * (len(padded) - 1))
        wait_for(lambda: server.post(DETECT, PNG).status == 200)
        for connection in first, second:
            connection.sendall(b"\0")
        Answer.read(first).assert_refused(429, "--max-buffered")
        assert_found(Answer.read(second).ok, CLEAN)

        for _ in range(8):
            stack.enter_context(server.connect())
        assert_found(server.post(DETECT, PNG).ok, CLEAN)
        assert is_closed(first)


def test_an_upload_that_keeps_coming_keeps_its_bytes(shapes):
    piece = 128 * KIB
    padded = PNG.ljust(16 * piece, b"\0")
    limits = ["--max-body", "2M", "--max-buffered", "2M"]
    with serving(shapes, *limits) as server, server.begin(DETECT, padded, 0) as steady:
        for start in range(0, 15 * piece, piece):
            steady.sendall(padded[start : start + piece])
            time.sleep(0.1)
        server.post(DETECT, padded).assert_refused(429, "--max-buffered")
        steady.sendall(padded[-piece:])
        assert_found(Answer.read(steady).ok, CLEAN)


def test_a_client_that_does_not_read_holds_up_no_other_and_loses_its_answer(shapes, tmp_path):
    (tmp_path / "large.cfg").write_text("[net]\nwidth=8\nheight=8\nchannels=3\n[upsample]\nstride=128\n")  # 12 MiB
    zeros = {"name": "input", "datatype": "FP32", "shape": [1, 3, 8, 8], "data": [0] * 192}
    request = json.dumps({"inputs": [zeros], "parameters": {"binary_data_output": True}}).encode()
    with (
        serving(shapes, tmp_path / "large.cfg", "--max-body", "2M", "--max-buffered", "13M") as server,
        server.begin("/v2/models/large.network/infer", request) as deaf,
    ):
        wait_for(lambda: server.metric("buffered_bytes") > 12 << 20)
        assert_found(server.post(DETECT, PNG).ok, CLEAN)
        wait_for(lambda: server.post(DETECT, SLOW).status == 200)
        assert server.metric("buffered_bytes") == 0
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            Answer.read(deaf)


def test_answers_take_their_room_before_they_are_made(tmp_path):
    (tmp_path / "large.cfg").write_text("[net]\nwidth=8\nheight=8\nchannels=3\n[upsample]\nstride=128\n")  # 12 MiB
    zeros = {"name": "input", "datatype": "FP32", "shape": [1, 3, 8, 8], "data": [0] * 192}
    request = json.dumps({"inputs": [zeros], "parameters": {"binary_data_output": True}}).encode()
    path = "/v2/models/large.network/infer"
    limits = ["--threads", 4, "--max-body", "2M", "--max-buffered", "13M"]
    with serving(tmp_path / "large.cfg", *limits) as server, ExitStack() as stack:
        for _ in range(20):
            stack.enter_context(server.begin(path, request))
        wait_for(lambda: server.metric("requests_total", model="large") == 20)
        assert server.metric("requests_total", model="large", code=429) >= 10
        assert server.metric("buffered_bytes") <= 13 << 20
        wait_for(lambda: server.post(path, request).status == 200)  # at the cost of one that does not read


# A sanitizer keeps what was freed.
plain_build = pytest.mark.skipif("NIGHTGLASS_BIN" in os.environ, reason="it measures the memory of the plain build")


@plain_build
def test_decoded_pictures_share_one_budget_on_every_route_and_model(shapes, colours):
    file = io.BytesIO()
    PIL.Image.new("RGB", (8000, 7990)).save(file, "JPEG")  # 183 MiB of pixels
    two = {"name": "image", "datatype": "BYTES", "shape": [2], "data": [base64.b64encode(file.getvalue()).decode()] * 2}
    requests = [(DETECT, file.getvalue()), ("/v1/classify/colours", file.getvalue())]
    requests += [(f"/v2/models/{name}/infer", json.dumps({"inputs": [two]})) for name in ["shapes", "colours"]]
    with serving(shapes, colours, "--threads", 16, "--timeout", 60) as server, ThreadPoolExecutor(12) as pool:
        assert list(pool.map(lambda request: server.post(*request).status, requests * 3)) == [200] * 12
        assert server.metric("peak_resident_bytes") < 1100 << 20


@plain_build
def test_boxes_that_top_cuts_are_freed(tmp_path):
    (tmp_path / "many.cfg").write_text(
        "[net]\nwidth=32\nheight=32\nchannels=3\n[upsample]\nstride=2\n"
        "[route]\nlayers=-1,-1\n[yolo]\nmask=0\nanchors=9,9\nclasses=1\nnum=1\n"
    )  # 4,096 boxes in an image
    dots = {"name": "pixels", "datatype": "UINT8", "shape": [500, 1, 1, 3], "data": [0] * 1500}
    request = json.dumps({"inputs": [dots], "parameters": {"threshold": 0, "nms": 0, "top": 1}})
    with serving(tmp_path / "many.cfg", "--threads", 2) as server:
        before = server.metric("peak_resident_bytes")
        assert server.post("/v2/models/many.pixels/infer", request).ok["outputs"][-1]["data"] == [1] * 500
        assert server.metric("peak_resident_bytes") - before < 40 << 20  # all of them take 110 MiB


@plain_build
def test_a_large_answer_in_json_is_not_built_as_a_tree(tmp_path):
    (tmp_path / "large.cfg").write_text("[net]\nwidth=8\nheight=8\nchannels=3\n[upsample]\nstride=64\n")
    grey = {"name": "input", "datatype": "FP32", "shape": [3, 3, 8, 8], "data": [0.12345678] * 576}
    with serving(tmp_path / "large.cfg", "--threads", 1) as server:
        before = server.metric("peak_resident_bytes")
        answer = server.post("/v2/models/large.network/infer", json.dumps({"inputs": [grey], "id": '"data":['}))
        assert answer.ok["outputs"][0]["data"] == [0.12345678] * (576 * 64 * 64)
        assert server.metric("peak_resident_bytes") - before < 3.5 * len(answer.body)


def test_clients_have_a_time_limit(shapes):
    with serving(shapes, "--client-timeout", 0.5) as server, ExitStack() as stack:
        idle, dripping = (stack.enter_context(server.connect()) for _ in range(2))
        late, stalled = (stack.enter_context(server.begin(DETECT, PNG, 100)) for _ in range(2))
        dripping.sendall(b"GET / HTTP/1.1\r\nX-Long: ")
        with suppress(ConnectionError):
            wait_for(lambda: dripping.send(b"x") and select.select([dripping], [], [], 0)[0])
        wait_for(lambda: server.metric("buffered_bytes") == 0)
        late.sendall(PNG[100:])
        Answer.read(late).assert_refused(408, "0.5 s", "--client-timeout")
        assert all(is_closed(connection) for connection in [idle, dripping, stalled])
        wait_for(lambda: server.metric("requests_unfinished_total") == 1)


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_finishes_what_was_accepted(shapes, stop):
    def refuses_connections():
        try:
            server.connect().close()
        except ConnectionError:
            return True

    with serving(shapes, "--threads", 1) as server, ExitStack() as stack:
        idle = stack.enter_context(server.connect())
        uploading = stack.enter_context(server.begin(DETECT, PNG, 100))
        queued = send_together(server, stack, 8)
        server.process.send_signal(stop)
        wait_for(refuses_connections)
        idle.sendall(b"GET /v2/health/ready HTTP/1.1\r\nHost: test\r\n\r\n")
        assert Answer.read(idle).status == 503
        uploading.sendall(PNG[100:])
        answer = Answer.read(uploading)
        assert_found(answer.ok, CLEAN)
        assert answer.headers["Connection"] == "close"
        assert [Answer.read(connection).ok["width"] for connection in queued] == [1000] * 8
        assert server.process.wait(timeout=30) == 0


def test_answers_are_limited():
    with serving("demo", "--max-body", "1M", "--max-buffered", "1M") as server:
        (form,) = server.get("/v2/models/demo.network").ok["inputs"]
        many = {"inputs": [form | {"shape": [1000, *form["shape"][1:]], "data": []}]}
        server.post("/v2/models/demo.network/infer", json.dumps(many)).assert_refused(413, "answer", "--max-buffered")
        dots = {"name": "pixels", "datatype": "UINT8", "shape": [1000, 1, 1, 1], "data": [0] * 1000}
        everything = json.dumps({"inputs": [dots], "parameters": {"threshold": 0, "nms": 0}})
        server.post("/v2/models/demo.pixels/infer", everything).assert_refused(400, "250000", "threshold")


def test_metrics_count_what_happened(server):
    names = ["requests_total", "images_total", "request_duration_seconds_count"]
    before = [server.metric(name, model="shapes") for name in names]
    started = time.monotonic()
    seconds = server.metric("request_duration_seconds_sum")
    assert [server.post(DETECT, body).status for body in [PNG, PNG, b"?"]] == [200, 200, 400]
    assert [server.metric(name, model="shapes") for name in names] == [before[0] + 3, before[1] + 2, before[2] + 2]
    assert 0 < server.metric("request_duration_seconds_sum") - seconds < time.monotonic() - started
    buckets = [server.metric("request_duration_seconds_bucket", le=le) for le in [0.001, 0.1, 30, "+Inf"]]
    assert buckets == sorted(buckets)
    assert buckets[-1] == server.metric("request_duration_seconds_count")

    server.get("/v2/models/made-up")
    answer = server.get("/metrics")
    assert answer.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert b"made-up" not in answer.body


def test_a_key_guards_all_but_health_and_the_page(shapes):
    with serving(shapes, environment={"NIGHTGLASS_API_KEY": "sesame"}) as server:
        for path in "/metrics", "/v1/models", "/v2/models/shapes", "/v2/models/absent/ready":
            server.get(path).assert_refused(401, "missing")
        for wrong in "sesam", "sesamesesame", "Sesame", "":
            server.post(DETECT, PNG, {"X-API-Key": wrong}).assert_refused(401, "wrong")
        for right in {"Authorization": "bearer sesame"}, {"X-API-Key": "sesame"}:
            assert_found(server.post(DETECT, PNG, right).ok, CLEAN)
        for path in "/", "/openapi.json", "/v2/health/live", "/v2/health/ready":
            assert server.request("HEAD", path).status == 200


def certificate(folder, name):
    files = folder / f"{name}.pem", folder / f"{name}-key.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subject = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *subject, "-out", files[0], "-keyout", files[1]], check=True, capture_output=True)
    return files


def test_tls(shapes, tmp_path):
    cert, key = certificate(tmp_path, "ours")
    context = ssl.create_default_context(cafile=cert)
    with serving(shapes, "--tls-cert", cert, "--tls-key", key, "--max-body", "2M") as server, server.connect():
        assert server.url.startswith("https://")
        with pytest.raises((http.client.HTTPException, ConnectionError)):
            server.get("/")
        with closing(http.client.HTTPSConnection(server.address, context=context, timeout=60)) as connection:
            for body, status in (PNG, 200), (SLOW, 200), (bytes(20 << 20), 413):
                connection.request("POST", DETECT, body)
                assert Answer.of(connection.getresponse()).status == status

    _, other_key = certificate(tmp_path, "other")
    for wrong, cause in (other_key, "belong together"), (shapes / "model.cfg", "not a PEM"), (tmp_path / "no", "read"):
        assert cause in nightglass("serve", shapes, "--port", 0, "--tls-cert", cert, "--tls-key", wrong, status=1).err


def test_it_listens_on_loopback_alone_and_says_if_the_port_is_taken(server):
    assert server.url == f"http://127.0.0.1:{server.port}"
    assert f"port {server.port}" in nightglass("serve", "demo", "--port", server.port, status=1).err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "MODEL"),
        (["demo", "demo"], "both be served as demo"),
        (["demo", "demo", "--names", "a"], "for one model"),
        (["demo", "--tls-key", "a"], "--tls-cert"),
        (["demo", "--api-key", ""], "empty"),
        (["demo", "--max-body", "2M", "--max-buffered", "1M"], "--max-buffered"),
        (["demo", "--timeout", "inf"], "--timeout"),
    ],
)
def test_wrong_usage(arguments, cause):
    assert cause in nightglass("serve", *arguments, "--port", 0, "--device", "cpu", status=2).err


def test_without_the_library_only_serving_fails(tmp_path):
    (tmp_path / "libmicrohttpd.so.12").write_text("not a library")
    environment = ENVIRONMENT | {"LD_LIBRARY_PATH": library_path_with(tmp_path)}
    run = {"env": environment, "capture_output": True, "text": True, "timeout": 60}
    done = subprocess.run([BINARY, "serve", "demo", "--port", "0"], **run)
    assert done.returncode == 1
    assert "apt install libmicrohttpd12" in done.stderr
    assert "libmicrohttpd12" in subprocess.run([BINARY, "doctor"], check=True, **run).stdout


@pytest.mark.skipif("NIGHTGLASS_BIN" in os.environ, reason="the package is of the plain build")
def test_the_python_package_serves_too(shapes):
    package = {"PYTHONPATH": str(ROOT / "build/python")}
    with serving(shapes, command=[sys.executable, "-m", "nightglass"], environment=package) as server:
        assert_found(server.post(DETECT, PNG).ok, CLEAN)
