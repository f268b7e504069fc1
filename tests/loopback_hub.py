"""Enough of the Hub, on loopback, for the real client to commit files and to load them as a dataset."""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "/paths-info/" in self.path:
            wanted = parse_qs(body.decode()).get("paths", [])
            self._reply([entry for entry in self._tree() if entry["path"] in wanted])
        elif self.path.endswith("/repos/create"):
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
        path, files = unquote(urlsplit(self.path).path), self.server.files
        self.server.requests.append(path)
        name = path.partition("/resolve/")[2].partition("/")[2]
        if name in files:
            self._send(files[name], 200, {"ETag": f'"{hashlib.sha1(files[name]).hexdigest()}"'})
        elif re.search("/tree/[^/]+/?$", path):
            self._reply(self._tree())
        elif re.fullmatch("/api/datasets/user/[^/]+(/revision/[^/]+)?", path):
            self._reply({"id": "user/votes", "sha": "0" * 40, "siblings": [{"rfilename": name} for name in files]})
        else:
            self._send(b"{}", 404, {"X-Error-Code": "EntryNotFound"})

    do_HEAD = do_GET

    def _tree(self):
        return [
            {"type": "file", "path": name, "size": len(content), "oid": "0"}
            for name, content in self.server.files.items()
        ]

    def _reply(self, content):
        self._send(json.dumps(content).encode(), 200, {})

    def _send(self, body, status, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body), "X-Repo-Commit": "0" * 40}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@contextmanager
def loopback_hub():
    """Yield the server. Its `files` are those committed, and its `environment` points a new process at it."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.url, server.files, server.requests = f"http://127.0.0.1:{server.server_port}", {}, []
        server.environment = {"HF_ENDPOINT": server.url, "HF_HUB_OFFLINE": "0", "HF_TOKEN": "hf_loopback"}
        server.environment |= {
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        }
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
