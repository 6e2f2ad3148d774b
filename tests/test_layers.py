"""The library's shape: which module may import which."""

import ast
import subprocess
import sys

import pytest

from cwlib.book import ROOT

# A module imports only from its own line's package, or from a name before its own.
ORDER = """
errors settings runtime images datasets metrics scoring slots walks masks grouping bilateral fast
backbone records method slot_method cyclic_walks salient things objects baselines variants peekaboo
methods training evaluation protocols saliency inference semantic cli benchmark book
""".split()  # noqa: SIM905
# Method.load reads any of cwlib's own models, which all derive from Method.
UPWARD = {("method", "methods")}
APART = {("method", "backbone"), ("training", "peekaboo"), ("training", "fast"), ("method", "fast")}


def imported(source):
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "cwlib":
            names = (f"{node.module}.{each.name}" for each in node.names)
            yield from (name.split(".")[1] for name in names if "__version__" not in name)
        elif isinstance(node, ast.Import):
            yield from (a.name.split(".")[1] for a in node.names if a.name.startswith("cwlib."))


def wrong(name, source):
    pairs = {(name, other) for other in imported(source)} - UPWARD
    return {pair for pair in pairs if ORDER.index(pair[1]) > ORDER.index(name) or pair in APART}


@pytest.mark.parametrize("name", ORDER)
def test_imports_go_one_way(name):
    files = [*ROOT.glob(f"cwlib/{name}.py"), *ROOT.glob(f"cwlib/{name}/**/*.py")]
    assert files and not [pair for file in files for pair in wrong(name, file.read_text())]


def test_an_import_from_a_later_line_is_caught():
    assert wrong("walks", "def f():\n    from cwlib import training") == {("walks", "training")}


def test_the_top_level_is_small_and_all_in_order():
    entries = [path for path in (ROOT / "cwlib").iterdir() if path.name != "__pycache__"]
    assert sum(path.is_file() for path in entries) <= 24
    modules = {path.stem for path in entries if path.suffix in ("", ".py")}
    assert modules == {*ORDER, "__init__", "__main__"}


def test_segmenting_imports_no_dataset_and_no_training():
    code = "import sys; from cwlib import Segmenter; Segmenter(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "cwlib.objects" in loaded
    assert not {"cwlib.datasets", "cwlib.training", "cwlib.baselines"} & set(loaded)
