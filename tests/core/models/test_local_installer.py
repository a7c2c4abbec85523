"""Downloading weights from a fake Hugging Face server on loopback."""

import asyncio
import hashlib
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from muntin.core.errors import MuntinError
from muntin.core.models.local.catalog import get_download_megabytes, get_weights_path
from muntin.core.models.local.installer import install_local_model

WEIGHTS = b"GGUF" + bytes(range(256)) * 100_000


class FakeHubHandler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        self.send_download_headers(0)

    def do_GET(self):
        start_offset = int(self.headers.get("Range", "0").removeprefix("bytes=").rstrip("-"))
        self.server.starts.append(start_offset)
        self.send_download_headers(start_offset)
        with suppress(ConnectionError):
            self.wfile.write(self.server.body[start_offset:])
            self.rfile.read(1)  # stall after a short body, until the client disconnects

    def send_download_headers(self, start_offset):
        self.send_response(206 if start_offset else 200)
        self.send_header("ETag", hashlib.sha256(WEIGHTS).hexdigest())
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("Content-Length", str(len(WEIGHTS) - start_offset))
        if start_offset:
            self.send_header("Content-Range", f"bytes {start_offset}-{len(WEIGHTS) - 1}/{len(WEIGHTS)}")
        self.end_headers()


@pytest.fixture
def hub_server(tmp_path, monkeypatch):
    """The fake hub server, for a directory in which llama.cpp is already installed."""
    (tmp_path / "llama.cpp").mkdir()
    (tmp_path / "llama.cpp" / "installed").touch()
    with ThreadingHTTPServer(("127.0.0.1", 0), FakeHubHandler) as server:
        server.starts = []
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


async def test_cancelled_download_resumes_from_partial_file(hub_server, tmp_path):
    hub_server.body, progress_messages = WEIGHTS[:22_000_000], asyncio.Queue()
    download_task = asyncio.create_task(install_local_model(tmp_path, None, progress_messages.put_nowait))
    assert [await progress_messages.get(), await progress_messages.get()][
        1
    ] == "Downloading the model: 20 of 25 MB"
    download_task.cancel()
    await asyncio.wait([download_task])
    hub_server.body = WEIGHTS

    name = await install_local_model(tmp_path, None, print)

    assert get_weights_path(tmp_path, name).read_bytes() == WEIGHTS
    assert hub_server.starts[0] == 0 and hub_server.starts[1] > 10_000_000
    assert get_download_megabytes(tmp_path, name) == 0


async def test_weights_with_wrong_checksum_are_deleted(hub_server, tmp_path):
    hub_server.body = WEIGHTS[::-1]

    with pytest.raises(MuntinError, match="is damaged: its SHA-256"):
        await install_local_model(tmp_path, "qwen3-4b", print)
    assert not list((tmp_path / "models").iterdir())


async def test_user_weight_files_with_same_name_get_distinct_model_names(hub_server, tmp_path):
    files = [tmp_path / "My Model.gguf", tmp_path / "llama.cpp" / "my model.gguf"]
    for file in files:
        file.write_bytes(b"GGUF")

    names = [await install_local_model(tmp_path, str(file), print) for file in (*files, files[0])]

    assert [get_weights_path(tmp_path, name).resolve() for name in names] == [*files, files[0]]
    assert not hub_server.starts
