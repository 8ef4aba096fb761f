"""The Hugging Face Hub in tests: when the real one may skip a test, and a local stand-in."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from nnabla_core.io.hub import HubUnreachable

OLD, NEW = "a" * 40, "b" * 40


@contextmanager
def needs_hub():
    """Skips the test if the Hub gives no answer at all. Any other download error fails it."""
    try:
        yield
    except HubUnreachable as error:
        pytest.skip(f"The Hub is unreachable: {error}")


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub = self.server
        hub.requests.append(self.path)
        revision, _, name = self.path.partition("/resolve/")[2].partition("/")
        commit = hub.branches.get(revision, revision)
        content = hub.commits.get(commit, {}).get(name)
        self.send_response(hub.status or (404 if content is None else 200))
        if content is not None:
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", f'"{hashlib.sha1(content).hexdigest()}"')
        elif commit not in hub.commits:
            self.send_header("X-Error-Code", "RevisionNotFound")
        elif not hub.is_mirror:  # a mirror's 404 is bare
            self.send_header("X-Repo-Commit", commit)
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("Content-Length", str(len(content or b"")))
        self.end_headers()
        return content or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@contextmanager
def mock_hub(monkeypatch, folder):
    """A Hub on this machine, with an empty cache. Fill its `commits` with {name: bytes}."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as hub:
        hub.commits, hub.branches, hub.requests = {}, {"main": OLD}, []
        hub.status, hub.is_mirror = None, False
        hub.go_offline = lambda: monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        url = f"http://127.0.0.1:{hub.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.chdir(folder)
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
