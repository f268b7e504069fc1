"""Enough of the Hub, on loopback, for the real client to create a repository and commit files to it."""

import base64
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path.endswith("/repos/create"):
            request = json.loads(body)
            self._reply({"url": f"{self.server.url}/{request['organization']}/{request['name']}"})
        elif "/preupload/" in self.path:
            files = json.loads(body)["files"]
            self._reply(
                {"files": [{"path": file["path"], "uploadMode": "regular", "shouldIgnore": False} for file in files]}
            )
        elif "/commit/" in self.path:
            entries = (line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file")
            self.server.files.update({entry["path"]: base64.b64decode(entry["content"]) for entry in entries})
            self._reply({"commitUrl": f"{self.server.url}/user/model/commit/{'0' * 40}", "commitOid": "0" * 40})
        else:
            self._reply({})

    def do_GET(self):
        self._reply({}, status=404)

    do_HEAD = do_GET

    def _reply(self, content, status=200):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextmanager
def loopback_hub():
    """Yield the server. Its `files` are those committed, and its `environment` points a new process at it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.files = f"http://127.0.0.1:{server.server_port}", {}
        server.environment = {"HF_ENDPOINT": server.url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": "hf_loopback"}
        server.environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
