"""The ports of the darknet command, when they are full."""

import os
import socket
import time
from contextlib import ExitStack

from darknet_command import MODEL, read_until, start

MOST_CLIENTS = 64


def test_clients_that_have_left_make_way_for_a_new_one():
    def is_answered():
        with socket.create_connection(address, timeout=60) as client:
            return client.recv(1000).startswith(b"HTTP/1.0 200")

    os.mkfifo("camera.mjpeg")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
    with start("detector", "demo", *MODEL, "camera.mjpeg", "-json_port", address[1]) as demo, ExitStack() as stack:
        stack.callback(demo.kill)
        read_until(demo.stderr, f"port {address[1]} of".encode())
        assert all(is_answered() for _ in range(MOST_CLIENTS))
        time.sleep(1.1)
        assert is_answered()
