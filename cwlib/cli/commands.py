"""The ``cwlib`` command. Each subcommand imports what it needs, so ``--help`` answers at once."""

import argparse
import gc
import math
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import cwlib
from cwlib.errors import CwlibError
from cwlib.runtime.files import cache_root, refuse_existing
from cwlib.settings import DEFAULT, MAX_OBJECTS

# A small folder gets several views of each photograph, so that it makes at least this many.
MIN_VIEWS = 256


@contextmanager
def _importing() -> Iterator[None]:
    """Keep the garbage collector off PyTorch's modules, where it spends a quarter of start-up."""
    if "torch" in sys.modules:  # Another program is calling, and its objects must stay collectable.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _segment(arguments: argparse.Namespace) -> int:
    from cwlib.cli import export

    names = export.plan(arguments.paths)
    arguments.out.mkdir(parents=True, exist_ok=True)

    def work(segmenter: Any, file: Path) -> list[dict[str, Any]]:
        result = segmenter(file, arguments.max_objects)
        export.save(result, arguments.out / names[file])
        return export.annotations(result) if arguments.coco else []

    done = _each("Segmenter", work, list(names), arguments)
    if arguments.coco:
        places = (names[file].with_name(file.name).as_posix() for file in done)
        export.save_coco(zip(places, done.values(), strict=True), arguments.out / export.COCO_FILE)
    print(f"Segmented {len(done)} of {len(names)} images into {arguments.out}")
    return int(len(done) < len(names))


def _foreground(arguments: argparse.Namespace) -> int:
    from cwlib.cli import export

    names = export.plan(arguments.paths)
    arguments.out.mkdir(parents=True, exist_ok=True)

    def work(finder: Any, file: Path) -> None:
        export.save_foreground(finder(file), arguments.out / names[file])

    done = _each("Finder", work, list(names), arguments)
    print(f"Cut out {len(done)} of {len(names)} images into {arguments.out}")
    return int(len(done) < len(names))


def _each(
    name: str, work: Callable[[Any, Path], Any], files: list[Path], arguments: argparse.Namespace
) -> dict[Path, Any]:
    """The result for each file that has one, in order. The others are named on standard error."""
    from tqdm import tqdm

    alone = "torch" not in sys.modules  # A calling program may have started CUDA, and cannot fork.
    with _importing():
        from cwlib.cli import workers

        with workers.processes(files if alone else [], arguments.device) as count:
            tool = getattr(cwlib, name)

    def load() -> Callable[[Path], Any]:
        return partial(work, tool(arguments.model, device=arguments.device))

    done = {}
    with closing(workers.started(load, files, count())) as futures:
        for file, future in zip(tqdm(files, unit="photo", disable=None), futures, strict=True):
            try:
                done[file] = future.result()
            except CwlibError as error:
                tqdm.write(f"cwlib: {error}", sys.stderr)
    return done


def _train(arguments: argparse.Namespace) -> int:
    out: Path = arguments.out
    refuse_existing(out)  # Saving would too, but only after training.
    if not arguments.folder.is_dir():
        raise CwlibError(f"{arguments.folder} is not a folder.")
    settings = DEFAULT.replace(slots=arguments.slots, steps=arguments.steps, seed=arguments.seed)
    out.parent.mkdir(parents=True, exist_ok=True)
    with _importing():
        from cwlib.backbone import Backbone
        from cwlib.cli.export import photographs
        from cwlib.cli.heap import train
        from cwlib.datasets import Sample
        from cwlib.runtime import distributed

    distributed.join()
    backbone = Backbone.of(settings, device=arguments.device)
    files, samples = photographs(arguments.folder), []
    for sample in (Sample(file.name, file) for file in files):
        try:
            sample.image()
            samples.append(sample)
        except CwlibError as error:
            print(f"cwlib: {error}", file=sys.stderr)
    if not samples:
        raise CwlibError(f"There is no readable image in {arguments.folder}.")
    settings = settings.replace(views=math.ceil(MIN_VIEWS / len(samples)))
    checkpoint = Path(f"{out}.checkpoint")
    run = train(settings, samples, backbone, checkpoint=checkpoint)
    if distributed.rank() > 0:
        return 0
    run.model.save(out)
    checkpoint.unlink()
    print(f"Trained on {len(samples)} of {len(files)} images; the model is {out}")
    return int(len(samples) < len(files))


def _cache(arguments: argparse.Namespace) -> int:
    folders = sorted(cache_root().glob("features-v[0-9]*"))
    if arguments.clear:
        for folder in folders:
            shutil.rmtree(folder)
    size = sum(file.stat().st_size for folder in folders for file in folder.rglob("*.npy"))
    print(f"{size / 1e6:,.0f} MB of features in {cache_root()}")
    return 0


def _object_count(text: str) -> int:
    if not (text.isdigit() and 1 <= int(text) <= MAX_OBJECTS):
        raise argparse.ArgumentTypeError(f"must be from 1 to {MAX_OBJECTS}, not {text}")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("cwlib", description="Find objects in photographs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    segment = commands.add_parser("segment", help="write each photograph's objects and an overlay")
    segment.set_defaults(run=_segment)
    foreground = commands.add_parser("foreground", help="write each salient object and a cut-out")
    foreground.set_defaults(run=_foreground)
    for add in (segment.add_argument, foreground.add_argument):
        add("paths", nargs="+", type=Path, metavar="PATH", help="image files or folders")
        add("--out", required=True, type=Path, metavar="DIR", help="where the results go")
        add("--model", type=Path, metavar="FILE", help="in place of the default model")
    add = segment.add_argument
    add("--coco", action="store_true", help="also write DIR/cwlib-coco.json")
    add(
        "--max-objects", type=_object_count, default=MAX_OBJECTS, metavar="N", help="for each image"
    )

    train = commands.add_parser("train", help="fit a model to unlabelled photographs")
    train.set_defaults(run=_train)
    add = train.add_argument
    add("folder", type=Path, metavar="FOLDER", help="searched with its subfolders")
    add("--out", required=True, type=Path, metavar="FILE", help="the model file to write")
    for name in ("slots", "steps", "seed"):
        add(f"--{name}", type=int, default=getattr(DEFAULT, name), help="default: %(default)s")

    for command in (segment, foreground, train):
        command.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")

    cache = commands.add_parser("cache", help="show the size of the feature cache")
    cache.set_defaults(run=_cache)
    cache.add_argument("--clear", action="store_true", help="delete the cached features")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = _parser().parse_args(argv)
    try:
        return arguments.run(arguments)
    except (CwlibError, OSError) as error:
        print(f"cwlib: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
