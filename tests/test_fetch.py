import hashlib
import runpy
import shutil
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from PIL import Image

from cwlib import CwlibError, datasets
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
    download = script["Download"](f"{served}/{archive.name}", digest, "set/val", "val")

    with pytest.raises(ValueError, match="does not match"):
        script["fetch"](download._replace(digest="0" * 64), tmp_path / "data")
    assert not (tmp_path / "data/set").exists()
    script["fetch"](download, tmp_path / "data")
    assert (tmp_path / "data/set/val/a.txt").read_text() == "a"


@pytest.mark.parametrize("fault", ["escapes", "cut short"])
def test_a_bad_archive_without_a_checksum_leaves_nothing(tmp_path, served, fault):
    with tarfile.open(archive := tmp_path / "a.tgz", "w:gz") as file:
        file.add(__file__, "../../../escaped" if fault == "escapes" else "a")
    if fault == "cut short":
        archive.write_bytes(archive.read_bytes()[:300])
    with pytest.raises(ValueError, match="damaged or unsafe"):
        script["fetch"](script["Download"](f"{served}/a.tgz", None, "set", "."), tmp_path / "data")
    assert not [path for path in (tmp_path / "data").rglob("*") if path.is_file()]


@pytest.mark.parametrize("spelling", ["CocoStuff164k", "COCOStuff164k"])
def test_the_curated_lists_are_found_two_folders_deep(tmp_path, served, spelling):
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as file:
        file.add(__file__, f"COCO/{spelling}/curated/val2017/list.txt")
    download = script["DATASETS"]["cocostuff"][0]._replace(url=f"{served}/a.tar.gz")
    script["fetch"](download, tmp_path / "data")
    assert (tmp_path / "data/cocostuff/curated/val2017/list.txt").exists()


def test_the_photos_are_made_whole_or_not_at_all(tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "names").write_text("a.jpg\nb.jpg\n")
    item = script["Photos"]("photos", "source", tmp_path / "names")
    Image.new("RGB", (500, 375)).save(tmp_path / "source/a.jpg")
    with pytest.raises(CwlibError, match=r"b\.jpg"):
        script["fetch"](item, tmp_path)
    assert not (tmp_path / "photos").exists()
    Image.new("RGB", (333, 500)).save(tmp_path / "source/b.jpg")
    script["fetch"](item, tmp_path)
    sizes = [sample.image().size for sample in datasets.folder(tmp_path / "photos")]
    assert sizes == [(448, 336), (333, 500)]


def test_a_manual_download_gives_its_steps(tmp_path):
    with pytest.raises(ValueError, match=r"by hand\. Save dogs\.zip"):
        script["fetch"](*script["DATASETS"]["dogs"], tmp_path)


@pytest.mark.parametrize("dataset", sorted(datasets.LOADERS.keys() - {"scenes", "folder"}))
def test_a_missing_dataset_names_a_download_that_provides_it(tmp_path, dataset):
    split = "test" if dataset in ("ecssd", "dut-omron", "coco20k") else "train"
    with pytest.raises(CwlibError, match="should hold") as caught:
        datasets.load(dataset, split, tmp_path)
    missing, *_, name = str(caught.value).split()
    top = Path(missing).relative_to(tmp_path).parts[0]
    assert top in {Path(item.result).parts[0] for item in script["DATASETS"][name]}
