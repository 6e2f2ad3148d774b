"""The parameters that experiment notebooks share, read as the reader meant them."""

import shlex
from collections.abc import Mapping
from typing import Any, NamedTuple, get_args

import yaml

from cwlib import datasets
from cwlib.book import ROOT
from cwlib.book.experiments import Split
from cwlib.datasets.sample import lines
from cwlib.errors import CwlibError
from cwlib.settings import FIELDS

SUBSETS = ROOT / "data_scripts/subsets"
_NAMES = {
    int: "size test_size views steps batch_size slots seed seeds images repeats maskcut_size",
    float: "ema scale",
    bool: "figures",
    dict: "changes each backbones",
    list: "stages",
    str: "dataset data train_on tests protocols recipe only holes groups photos backbone "
    "first_backbone maskcut model model_file device precision records runs",
}
KINDS = {name: kind for kind, names in _NAMES.items() for name in names.split()}
_WORDS = {int: "a whole number", float: "a number", bool: "true or false", dict: "a mapping"}


def meant(name: str, value: Any, kind: Any) -> Any:
    """A value as its ``kind``. YAML leaves ``1e-4`` as text, and papermill ``false`` too."""
    if value is None or kind not in (*_WORDS, list):
        return str(value) if kind is str and value is not None else value
    try:
        found = yaml.safe_load(value) if isinstance(value, str) else value
        if kind is list and isinstance(found, list):
            return [meant(name, entry, int) for entry in found]
        if found is None or found in ("none", "None"):
            return None
        if kind in (bool, dict):
            if isinstance(found, kind) or (kind is bool and found in (0, 1)):
                return kind(found)
        elif not isinstance(found, bool) and (kind is float or float(found).is_integer()):
            return (
                float(found)
                if kind is float
                else int(found if type(found) is int else float(found))
            )
    except (ValueError, TypeError, yaml.YAMLError):
        pass
    raise CwlibError(f"{name} must be {_WORDS.get(kind, 'a count or a list')}, not {value!r}.")


def settings(changes: Mapping[str, Any] | None) -> dict[str, Any]:
    """Changes to :class:`~cwlib.Settings`, each as :func:`meant`."""
    kinds: dict[str, Any] = {field.name: field.type for field in FIELDS}
    kinds = {name: float if float in get_args(kind) else kind for name, kind in kinds.items()}
    if unknown := sorted((changes or {}).keys() - kinds):
        raise CwlibError(f"There is no setting {unknown[0]!r}; there are {', '.join(kinds)}.")
    return {name: meant(name, value, kinds[name]) for name, value in (changes or {}).items()}


class Images(NamedTuple):
    """``dataset:split``, or ``dataset:split@size`` for exactly so many of its images.

    Where ``SUBSETS`` has a list of that size, they are the ones that it names.
    """

    dataset: str
    split: str
    size: int | None = None

    @classmethod
    def parse(cls, text: str) -> "list[Images]":
        """Each entry of a text such as ``"ecssd:test voc:val@217"``."""
        found = []
        for entry in shlex.split(text):
            dataset, _, split = entry.partition(":")
            name, _, size = split.rpartition("@")
            if not split:
                raise CwlibError(f"{entry!r} should be dataset:split, such as voc:val.")
            sized = name and size.isdigit()
            found.append(cls(dataset, name, int(size)) if sized else cls(dataset, split))
        return found

    def load(self, root: str | None, limit: int | None = None) -> Split:
        """The images, or the first ``limit`` of them."""
        samples = datasets.load(self.dataset, self.split, root)
        if (listing := SUBSETS / "{}-{}-{}.txt".format(*self)).is_file():
            known = {sample.name: sample for sample in samples}
            samples = [known[name] for name in lines(listing) if name in known]
        if self.size not in (None, len(samples)):
            raise CwlibError(
                f"{self.dataset}:{self.split}@{self.size} needs {self.size:,} images, "
                f"and {datasets.data_root(root)} has {len(samples):,} of them."
            )
        return Split(self.dataset, self.split, samples[:limit])
