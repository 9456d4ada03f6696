import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import jaxpde as jp
from jaxpde import datasets

CONTENT = b"$comment\nserved from loopback\n$$\n"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The file behind the data set "toy" on a loopback server."""
    file = tmp_path / "site" / "lab" / "toy"
    file.parent.mkdir(parents=True)
    file.write_bytes(CONTENT)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(datasets, "_SERVER", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(
            datasets, "_SOURCES", {"toy": datasets._Source("lab", hashlib.sha256(CONTENT).hexdigest())}
        )
        monkeypatch.delenv("JAXPDE_DATA", raising=False)
        monkeypatch.setenv("JAXPDE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield file
        server.shutdown()


def test_a_file_is_downloaded_once(served):
    assert datasets.fetch("toy").read_bytes() == CONTENT
    served.unlink()
    assert datasets.fetch("toy").read_bytes() == CONTENT


def test_a_changed_download_is_refused_and_not_kept(served, tmp_path):
    served.write_bytes(b"something else")
    with pytest.raises(jp.InputError, match="SHA256"):
        datasets.fetch("toy")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_a_failed_download_says_what_to_do(served):
    served.unlink()
    with pytest.raises(jp.InputError, match=r"404.*JAXPDE_DATA"):
        datasets.fetch("toy")


def test_a_local_folder_replaces_the_download_and_is_checked_too(served, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXPDE_DATA", str(tmp_path))
    with pytest.raises(jp.InputError, match="JAXPDE_DATA"):
        datasets.fetch("toy")
    local = served.parent.rename(tmp_path / "circuits") / "toy"
    assert datasets.fetch("toy") == local
    local.write_bytes(b"edited")
    with pytest.raises(jp.InputError, match="differs"):
        datasets.fetch("toy")


def test_the_hashes_are_those_of_the_public_files(data):
    assert [datasets.fetch(name).name for name in datasets.NAMES] == list(datasets.NAMES)
