"""`sandbox.image`, with images built from host files and a registry on loopback."""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from muntin.core.protocol.pushes import SessionChangedPush
from muntin.sandbox.worker_client import WORKER_PACKAGE_PATH

LIST_PYTHON_FILES_SCRIPT = """
import sys; sys.path.append(sys.argv[1])
import encodings.idna, os, worker.server
print(os.__file__, *(getattr(module, "__file__", None) or "" for module in list(sys.modules.values())))
print(*(line.split()[-1] for line in open("/proc/self/maps")))
"""
OCI_MEDIA_TYPE_PREFIX = "application/vnd.oci.image"


def build_image_layer(include_python):
    """Build a tar layer with busybox and, if `include_python`, a minimal Python for the worker."""
    files = {"/bin/busybox": shutil.which("busybox"), "/bin/sh": shutil.which("busybox")}
    if include_python:
        module_listing = subprocess.check_output(
            ["/usr/bin/python3", "-ISB", "-c", LIST_PYTHON_FILES_SCRIPT, WORKER_PACKAGE_PATH.parent],
            text=True,
        )
        ldd_output = subprocess.check_output(
            ["ldd", "/usr/bin/python3", *re.findall(r"\S+-dynload/\S+", module_listing)], text=True
        )
        required_paths = ["/usr/bin/python3", *(module_listing + ldd_output).split()]
        files |= {
            path: path
            for path in required_paths
            if path.startswith(("/usr/", "/lib")) and Path(path).is_file()
        }
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for name, source in files.items():
            tar.add(source, name)
    return archive.getvalue()


@pytest.fixture
def run_podman(home, monkeypatch):
    """A function that runs the user's Podman with a temporary image store."""
    storage_directory = Path(tempfile.mkdtemp())
    paths = (
        f'graphroot = "{storage_directory}/s"\nrootless_storage_path = "{storage_directory}/s"\n'
        f'runroot = "{storage_directory}/r"'
    )
    (storage_directory / "storage.conf").write_text(f'[storage]\ndriver = "vfs"\n{paths}')
    for name in ("HOME", "XDG_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(storage_directory))
    monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(storage_directory / "storage.conf"))

    def run_podman(*arguments, input=None):
        subprocess.run(["podman", *arguments], input=input, check=True, capture_output=True)

    yield run_podman
    if os.geteuid():
        run_podman("unshare", "rm", "-rf", home.data_directory / "images")  # some files belong to sub-uids
        run_podman("rmi", "--all")
        run_podman("system", "migrate")  # stops Podman's pause process
    shutil.rmtree(storage_directory, ignore_errors=True)


@pytest.fixture
def registry_address(tmp_path, monkeypatch):
    """The address of a registry that has the image `tools`."""
    body_by_path = {}

    def add_blob(kind, data):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        body_by_path[f"/v2/tools/blobs/{digest}"] = data
        return {"mediaType": f"{OCI_MEDIA_TYPE_PREFIX}.{kind}", "digest": digest, "size": len(data)}

    layer_descriptor = add_blob("layer.v1.tar", build_image_layer(include_python=True))
    config = {"os": "linux", "rootfs": {"type": "layers", "diff_ids": [layer_descriptor["digest"]]}}
    manifest = {
        "schemaVersion": 2,
        "config": add_blob("config.v1+json", json.dumps(config).encode()),
        "layers": [layer_descriptor],
    }
    body_by_path |= {"/v2/": b"{}", "/v2/tools/manifests/latest": json.dumps(manifest).encode()}

    class RegistryHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path in body_by_path else 404)
            self.send_header("Content-Type", f"{OCI_MEDIA_TYPE_PREFIX}.manifest.v1+json")
            self.end_headers()
            self.wfile.write(body_by_path.get(self.path, b""))

        def parse_request(self):
            if self.raw_requestline.startswith(b"GET"):
                return super().parse_request()
            self.wfile.write(b"HTTP/1.0 400 No TLS here\r\n\r\n")
            return False

    with ThreadingHTTPServer(("127.0.0.1", 0), RegistryHandler) as server:
        address = f"127.0.0.1:{server.server_port}"
        (tmp_path / "registries.conf").write_text(f'[[registry]]\nlocation = "{address}"\ninsecure = true')
        monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(tmp_path / "registries.conf"))
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        yield address
        server.shutdown()


async def test_image_is_pulled_once_and_only_after_confirm(run_podman, gateway, tools, registry_address):
    tools.configure_defaults(f'sandbox.image = "{registry_address}/tools"')
    receipt = await tools.start_call("exec", command="true")
    await gateway.answer_next_confirm("deny")
    assert (await tools.wait_for_result(receipt)).status != "ok"
    receipt = await tools.start_call("exec", command="echo made > file; [ ! -e /usr/bin/git ]")
    assert f"pull {registry_address}/tools" in (await gateway.answer_next_confirm()).body
    assert (await tools.wait_for_result(receipt)).status == "ok"
    assert any(
        isinstance(push, SessionChangedPush) and "pulling" in push.session.status for push in gateway.pushes
    )
    await gateway.restart()
    assert (await tools("read", path="file")).output == "made\n"
    tools.configure_defaults(f'sandbox.image = "{registry_address}/missing"')
    receipt = await tools.start_call("exec", command="true")
    await gateway.answer_next_confirm()
    assert "Cannot pull" in (await tools.wait_for_result(receipt)).output


async def test_local_image_is_used_and_missing_python_is_reported(run_podman, tools):
    tools.configure_defaults('sandbox.image = "mine"')
    run_podman("import", "-", "mine", input=build_image_layer(include_python=False))
    assert "The image needs Python" in (await tools("exec", command="true")).output
    run_podman("import", "-", "mine", input=build_image_layer(include_python=True))
    assert await tools.run_command("echo rebuilt") == "rebuilt"
