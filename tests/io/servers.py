"""Serves the current folder over https, or runs S3, on loopback; prints the port.

It is a process of its own because GDAL makes some requests without releasing the GIL.
"""

import io
import re
import ssl
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Ranges(SimpleHTTPRequestHandler):
    """Serves parts of files, and fails once for each *.failure file, which it then removes."""

    def send_head(self):
        path = Path(self.translate_path(self.path))
        if self.command == "GET" and (failures := list(Path().glob("*.failure"))):
            failures[0].unlink()
            return self.send_error(503)
        if not path.is_file():
            return self.send_error(404)
        content = path.read_bytes()
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))
        start, stop = (int(span[1]), int(span[2] or len(content)) + 1) if span else (0, None)
        part = content[start:stop]
        self.send_response(206 if span else 200)
        if span:
            self.send_header(
                "Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(content)}"
            )
        self.send_header("Content-Length", str(len(part)))
        self.send_header("Last-Modified", self.date_time_string(path.stat().st_mtime))
        self.end_headers()
        return io.BytesIO(part)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    if sys.argv[1] == "s3":
        from moto.server import ThreadedMotoServer

        (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
        print(server.get_host_and_port()[1], flush=True)
        sys.stdin.read()
    else:
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(sys.argv[1])
        server = ThreadingHTTPServer(("127.0.0.1", 0), Ranges)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        print(server.server_address[1], flush=True)
        server.serve_forever()
