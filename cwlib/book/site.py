"""A Sphinx extension: the version and the code's address, an entry for each setting, downloads."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

from cwlib import __version__
from cwlib.book import ROOT
from cwlib.settings import Settings


def _identity(_: Any, config: Any) -> None:
    code = "Its code is the checkout that this book was built from."
    if address := os.environ.get("CWLIB_REPOSITORY"):
        code = f"Its code is at <{address}>."
        config.html_theme_options |= {"repository_url": address, "use_repository_button": True}
    config.myst_substitutions = {"version": __version__, "code": code}
    config.html_theme_options["extra_footer"] = f"<p>cwlib {__version__}, Apache 2.0</p>"


def _settings(_: Any, __: str, name: str, ___: Any, ____: Any, lines: list[str]) -> None:
    """Give each of the ``Attributes`` of :class:`~cwlib.Settings` an anchor and its default."""
    if name == "cwlib.Settings":
        start = lines.index("Attributes:")
        entries, lines[start:] = lines[start + 1 :], []
        for line in entries:
            if entry := re.fullmatch(r"    (\w+): (.*)", line):
                default, line = getattr(Settings(), entry[1]), entry[2]
                lines += ["", f".. attribute:: {entry[1]}", f"   :value: {default!r}", ""]
            lines.append(f"   {line.strip()}")


def _downloads(app: Any, error: Exception | None) -> None:
    """Write each page's source as the script that ``page.js`` loads to save it."""
    if not error:
        sources = Path(app.outdir, "_sources")
        shutil.copy(ROOT / "cwlib/MODEL_CARD.md", sources / "book/model-card.md")
        for path in [*sources.rglob("*.md"), *sources.rglob("*.ipynb")]:
            arguments = json.dumps([path.name, path.read_text(encoding="utf-8")])
            Path(f"{path}.js").write_text(f"saveSource(...{arguments});\n")


def setup(app: Any) -> dict[str, bool]:
    """Sphinx calls this."""
    app.setup_extension("sphinx.ext.autodoc")
    app.connect("config-inited", _identity, priority=100)  # Before MyST reads its settings.
    app.connect("autodoc-process-docstring", _settings, priority=100)  # And before napoleon.
    app.connect("build-finished", _downloads)
    return {"parallel_read_safe": True}
