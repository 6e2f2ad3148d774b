import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from PIL import Image

from cwlib import CwlibError
from cwlib.cli import workers
from cwlib.runtime import loading

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (10, 10)).save(path := tmp_path / "a.png")
    return path


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("cores", "files", "pixels", "expected"),
    [
        (1, 100, 1000, (1, 1)),
        (2, 100, 1000, (2, 1)),
        (6, 100, 1000, (3, 2)),
        (16, 100, 1000, (4, 4)),
        (16, 7, 1000, (1, 16)),
        (16, 100, 299, (2, 8)),
        (16, 100, 100, (1, 16)),
        (16, 100, 99, (4, 4)),  # Images past the limit are never decoded.
    ],
)
def test_cores_and_pixels_are_shared(photo, threads, monkeypatch, cores, files, pixels, expected):
    threads(cores)
    monkeypatch.setattr(workers, "MAX_PIXELS", pixels)
    assert workers.share([photo] * (files - 1) + [photo.with_name("absent")]) == expected


@pytest.mark.parametrize(
    ("files", "gib", "off", "expected"),
    [(2000, 80, "", 16), (2000, 15, "", 5), (200, 80, "", 6), (99, 80, "", 0), (999, 80, "all", 0)],
)
def test_processes_fit_the_files_and_the_gpu(photo, monkeypatch, files, gib, off, expected):
    monkeypatch.setenv("CWLIB_UNTESTED_GPU", "1")
    monkeypatch.setenv("CWLIB_OFF", off)
    monkeypatch.setattr(loading, "cores", lambda: 64)
    monkeypatch.setattr(workers, "choose_device", torch.device)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (gib * 2**30, 0))
    with workers.processes([photo] * files, "cuda") as count:
        assert count() == expected


def test_processes_load_once_each_and_keep_the_order_and_the_errors(tmp_path):
    def work(file):
        if file == 3:
            raise CwlibError("bad")
        return file, os.getpid()

    def load():
        (tmp_path / str(os.getpid())).touch(exist_ok=False)
        return work

    futures = list(workers.started(load, range(9), 2))
    assert str(futures.pop(3).exception()) == "bad"
    files, processes = zip(*(future.result() for future in futures), strict=True)
    assert files == (0, 1, 2, 4, 5, 6, 7, 8) and os.getpid() not in processes


def test_a_model_that_processes_cannot_load_is_one_error():
    def load():
        raise CwlibError("no model")

    with pytest.raises(CwlibError, match="no model"):
        next(workers.started(load, range(9), 2))


def test_processes_do_not_outlive_a_killed_command():
    script = "import os, cwlib.cli.workers as w; f = w.started(lambda: str, range(9), 3); next(f)"
    # The pipe stays open, and this waits, for as long as any worker lives.
    done = subprocess.run(
        [sys.executable, "-c", f"{script}; os.kill(os.getpid(), 9)"],
        capture_output=True,
        timeout=60,
    )
    assert done.returncode == -9


def test_files_overlap_and_come_back_in_order(tmp_path, threads):
    threads(2)
    files, pair = [tmp_path / str(n) for n in range(8)], threading.Barrier(2, timeout=30)

    def work(file):
        pair.wait()
        return file, torch.get_num_threads()

    found = [future.result() for future in workers.started(lambda: work, files)]
    assert found == [(file, 1) for file in files]
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2


def test_stopping_early_leaves_the_rest_unstarted(photo, threads):
    threads(2)
    seen = []
    futures = workers.started(lambda: seen.append, [photo] * 100)
    next(futures).result()
    futures.close()
    assert 1 <= len(seen) <= 3
