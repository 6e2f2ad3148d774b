import hashlib
import runpy
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from cwlib.book import ROOT

script = runpy.run_path(str(ROOT / "data_scripts/fetch.py"))


@pytest.fixture
def served(tmp_path):
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}"
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archive_is_verified_then_unpacked(tmp_path, served, kind):
    (tmp_path / "source/val").mkdir(parents=True)
    (tmp_path / "source/val/a.txt").write_text("a")
    archive = Path(shutil.make_archive(tmp_path / "archive", kind, tmp_path / "source"))
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    download = script["Download"](f"{served}/{archive.name}", digest, "set/val", "set")

    with pytest.raises(ValueError, match="does not match"):
        script["fetch"](download._replace(sha256="0" * 64), tmp_path / "data")
    assert not (tmp_path / "data/set").exists()
    script["fetch"](download, tmp_path / "data")
    assert (tmp_path / "data/set/val/a.txt").read_text() == "a"
