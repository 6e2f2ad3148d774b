import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from PIL import Image

from cwlib import workers

CPU = torch.device("cpu")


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
    assert workers.share([photo] * (files - 1) + [photo.with_name("absent")], CPU) == expected


def test_a_gpu_takes_one_file_at_a_time_by_default(photo, threads, monkeypatch):
    threads(4)
    monkeypatch.delenv("CWLIB_UNTESTED_GPU")
    assert workers.share([photo] * 100, torch.device("cuda")) == (1, 4)


def test_files_overlap_and_come_back_in_order(tmp_path, threads):
    threads(2)
    files, pair = [tmp_path / str(n) for n in range(8)], threading.Barrier(2, timeout=30)

    def work(file):
        pair.wait()
        return file, torch.get_num_threads()

    found = [future.result() for future in workers.started(work, files, CPU)]
    assert found == [(file, 1) for file in files]
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 2


def test_stopping_early_leaves_the_rest_unstarted(photo, threads):
    threads(2)
    seen = []
    futures = workers.started(seen.append, [photo] * 100, CPU)
    next(futures).result()
    futures.close()
    assert 1 <= len(seen) <= 3
