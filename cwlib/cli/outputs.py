"""A folder of results. Each file knows its photograph, and only that one may replace it."""

import hashlib
import json
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout
from PIL.PngImagePlugin import PngInfo

from cwlib import __version__
from cwlib.cli.export import Command
from cwlib.errors import CwlibError
from cwlib.images.folders import MARK, Header, search
from cwlib.runtime.files import SCRATCH, atomic

VERSION = 1
Say = Callable[[str], None]


def inputs(paths: Sequence[Path], say: Say) -> tuple[dict[Path, Path], list[str]]:
    """Each photograph with the folder that it was found below, and any folders' faults."""
    roots: dict[Path, Path] = {}
    others, faults = list[Path](), list[str]()
    for given in paths:
        # Not resolved as a whole, since a linked photograph should keep the link's name.
        path = given.resolve() if given.is_dir() else given.parent.resolve() / given.name
        if path.is_dir():
            found = search(path)
            roots |= {file: path for file in found.photographs if file not in roots}
            others += [file for file in found.others if not _is_json_output(file)]
            faults += found.faults
        elif Header.of(path).comment.startswith(MARK) or _is_json_output(path):
            say(f"Passed over {given}, which cwlib wrote.")
        else:
            roots.setdefault(path, path.parent)
    if others := [file for file in dict.fromkeys(others) if file not in roots]:
        files = f"{len(others):,} other file{'s' * (len(others) > 1)}"
        say(f"Passed over {files}, hidden or not an image, such as {others[0]}.")
    if not roots:
        none = (
            f"There is no image in {', '.join(map(str, paths))}, apart from any that cwlib wrote."
        )
        raise CwlibError(" ".join([*faults, none]))
    return roots, faults


def _is_json_output(path: Path) -> bool:
    return path.name.endswith((".things.json", "cwlib-coco.json", "cwlib-results.json"))


def note(path: Path) -> dict[str, Any] | None:
    """What cwlib noted in a file that it wrote. It is empty for one from before 0.7.0."""
    try:
        if path.suffix == ".json":
            with path.open("rb") as file:  # The first line, since the rest is long.
                return dict(json.loads(file.readline().rstrip(b",\r\n") + b"}")[MARK])
        if (comment := Header.of(path).comment).startswith(MARK):
            return json.loads(comment[comment.index("{") :]) if "{" in comment else {}
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return None


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


def content(path: Path, kind: str = "the image") -> str:
    """A digest of a file."""
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError as error:
        raise CwlibError(f"Cannot read {kind} {path}: {error.strerror}.") from error


@dataclass(frozen=True)
class Job:
    """The photograph ``file``, found below ``root``, whose results go to ``stem`` in a folder."""

    folder: "Folder"
    file: Path
    root: Path
    stem: Path

    @property
    def paths(self) -> list[Path]:
        """Its files."""
        return [
            Path(f"{self.folder.path / self.stem}{end}") for end in self.folder.command.suffixes
        ]

    @property
    def place(self) -> str:
        """A digest of where the photograph is, seen from the folder."""
        return _digest(self.folder.relative(self.file))

    def write(self, digest: str, pictures: Sequence[Any], record: dict[str, Any]) -> None:
        """Store what a command made of the photograph whose :func:`content` was ``digest``."""
        noted = {"version": VERSION, "command": self.folder.command.name, "place": self.place}
        noted |= {"content": digest, "recipe": self.folder.recipe}
        # Only the last file names the photograph, since the pictures are what people share.
        names = {"root": self.folder.relative(self.root)}
        names["name"] = self.file.relative_to(self.root).as_posix()
        names["result"] = self.folder.relative(self.paths[-1])
        with ExitStack() as stack:
            # They are moved into place in the opposite order.
            for path, picture in reversed(list(zip(self.paths, pictures, strict=True))):
                scratch, last = stack.enter_context(atomic(path)), path == self.paths[-1]
                own = noted | (names | record if last else {})
                if picture is None:
                    head, rest = json.dumps({MARK: noted | names}), json.dumps(record)
                    scratch.write_text(f"{head[:-1]},\n{rest[1:]}")
                    continue
                (notes := PngInfo()).add_text("comment", text := f"{MARK} {json.dumps(own)}")
                picture.save(scratch, pnginfo=notes, compress_level=2, comment=text, quality=90)


class Folder:
    """One command's results. Inside its ``with`` block, no other run writes there."""

    def __init__(
        self, path: Path, command: Command, model: Path | None, options: Mapping[str, Any], say: Say
    ) -> None:
        self.path, self.command, self.say = path.resolve(), command, say
        self.recipe = _digest(__version__, content(model or command.model, "the model"), options)
        # Not in the folder, where a killed run would leave it.
        name = f"cwlib-{_digest(str(self.path), str(Path.home()))}.lock"
        self._lock = FileLock(Path(tempfile.gettempdir(), name))

    def __enter__(self) -> Self:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            self.say(f"Waiting for another run that writes to {self.path}.")
            self._lock.acquire()
        for path in self._files():
            if SCRATCH.fullmatch(path.name) and path.suffix in (".png", ".jpg", ".json"):
                path.unlink(missing_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def relative(self, path: Path) -> str:
        """A path as seen from this folder, so that both can move together."""
        return Path(os.path.relpath(path, self.path)).as_posix()

    def source(self, noted: Mapping[str, Any]) -> tuple[Path, Path]:
        """The photograph and its root, from the note of a last file."""
        root = Path(os.path.normpath(self.path / noted["root"]))
        return root / noted["name"], root

    def records(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """The last file of each of this command's results, with its note."""
        for path in self._files():
            noted = path.name.endswith(self.command.suffixes[-1]) and note(path)
            # A folder inside this one may have been the --out of other runs.
            here = noted and noted.get("result") == self.relative(path)
            if (
                noted
                and here
                and (noted["version"], noted["command"]) == (VERSION, self.command.name)
            ):
                yield path, noted

    def plan(
        self, roots: Mapping[Path, Path], check: Callable[[Path], object]
    ) -> tuple[dict[Path, Job], int, list[str]]:
        """The jobs for some :func:`inputs`, how many are done already, and why any are refused.

        A result is named by its photograph's place below the root, without the suffix. If another
        photograph has that name, it keeps its suffix, and then the folders that tell them apart.
        """
        # Without regard to case, as on macOS and Windows.
        uses = Counter(key for file, root in roots.items() for key in _keys(_names(file, root)))
        jobs, done, refused, taken = dict[Path, Job](), 0, list[str](), set[str]()
        end = self.command.suffixes[-1]
        stems = {n["place"]: Path(n["result"].removesuffix(end)) for _, n in self.records()}
        for file, root in roots.items():
            try:
                check(file)
                names = _names(file, root)
                alone = [name for name in names if uses[str(name).casefold()] == 1]
                alone = [name for name in alone if taken.isdisjoint(_keys([name]))]
                if earlier := stems.get(_digest(self.relative(file))):
                    names = alone = [earlier]
                job, finished = self._choose([Job(self, file, root, n) for n in names], alone)
            except CwlibError as error:
                refused.append(str(error))
            except OSError as error:
                refused.append(f"Cannot write {error.filename}: {error.strerror}.")
            else:
                taken.update(_keys([job.stem]))
                done += finished
                jobs |= {} if finished else {file: job}
        return jobs, done, refused

    def _choose(self, jobs: Sequence[Job], alone: Sequence[Path]) -> tuple[Job, bool]:
        """The name that a photograph has here already, or else the first free one; and if done."""
        free, displaced, digest = None, None, ""
        for job in jobs:
            if job.stem not in alone and not os.path.lexists(job.paths[-1]):
                continue  # It could only be the name of this photograph before it moved.
            if not (notes := {path: note(path) for path in job.paths if path.exists()}):
                free = free or (job if job.stem in alone else None)
                continue
            if causes := [cause for pair in notes.items() if (cause := self._foreign(*pair))]:
                if not free and job.stem in alone:
                    raise CwlibError(f"{causes[0]}; choose another --out.")
                continue
            digest, found = digest or content(job.file), [n for n in notes.values() if n]
            named = [self.source(each)[0] for each in found if "name" in each]
            moved = all(n["content"] == digest for n in found) and not any(map(Path.exists, named))
            if moved or all(each["place"] == job.place for each in found):
                now = job.place, digest, self.recipe
                same = [(n["place"], n["content"], n["recipe"]) == now for n in found]
                return job, sum(same) == len(job.paths)
            displaced = displaced if free else job
        if not free:
            raise CwlibError(f"Every name for the results of {jobs[0].file} is taken; rename it.")
        if displaced:
            self.say(
                f"{displaced.paths[-1]} is another photograph's, "
                f"so the result for {free.file} is {free.paths[-1]}."
            )
        return free, False

    def _foreign(self, path: Path, noted: dict[str, Any] | None) -> str | None:
        if noted is None:
            return f"{path} exists and cwlib did not write it"
        if noted.get("version") != VERSION:
            return f"{path} is from another release of cwlib, and may be another photograph's"
        if noted["command"] != self.command.name:
            return f"{path} exists and another cwlib command wrote it"
        return None

    def _files(self) -> Iterator[Path]:
        for parent, folders, names in os.walk(self.path):
            folders.sort()
            yield from (Path(parent, name) for name in sorted(names))


def _names(file: Path, root: Path) -> list[Path]:
    """The names that a photograph's results may take, shortest first."""
    place, parts = file.relative_to(root), file.parts[1:]
    longer = (Path(*parts[-count:]) for count in range(len(place.parts), len(parts) + 1))
    return list(dict.fromkeys([place.with_suffix(""), *longer]))


def _keys(names: Sequence[Path]) -> Iterator[str]:
    # The mask of a.cutout.jpg would be the cut-out of a.jpg.
    return (str(name).casefold() + end for name in names for end in ("", ".cutout"))
