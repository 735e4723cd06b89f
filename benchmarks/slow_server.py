"""A folder on loopback, served as a distant bucket would serve it."""

import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LATENCY = 0.05  # seconds before each answer


@contextlib.contextmanager
def slow_server(folder: Path) -> Iterator[tuple[str, Callable[[], int]]]:
    """Yield the address of a folder, and a function that tells how many bytes have been sent."""
    command, pipe = [sys.executable, "-P", __file__], subprocess.PIPE
    with subprocess.Popen(command, cwd=folder, stdin=pipe, stdout=pipe, text=True) as process:

        def ask() -> int:
            print(file=process.stdin, flush=True)
            return int(process.stdout.readline())

        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}", ask
        finally:
            process.kill()


_sent: list[int] = []


class _Ranges(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self) -> None:
        time.sleep(LATENCY)
        if not (path := Path(self.path.lstrip("/"))).is_file():
            self.send_error(404)
            return
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            start, stop = (int(span[1]), min(int(span[2]) + 1, size)) if span else (0, size)
            self.send_response(206 if span else 200)
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
            self.send_header("Content-Length", str(stop - start))
            self.send_header("ETag", f'"{path.stat().st_mtime_ns}"')
            self.end_headers()
            if self.command == "GET":
                _sent.append(self.connection.sendfile(file, start, stop - start))

    do_HEAD = do_GET

    def log_message(self, *_: object) -> None:
        pass


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


if __name__ == "__main__":
    server = _Server(("127.0.0.1", 0), _Ranges)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    for _ in sys.stdin:
        print(sum(_sent), flush=True)
