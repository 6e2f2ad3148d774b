"""The ``cwlib`` command. Each subcommand imports what it needs, so ``--help`` answers at once."""

import argparse
import gc
import json
import math
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import cwlib
from cwlib.errors import CwlibError
from cwlib.runtime.files import cache_root, cached_files, refuse_existing
from cwlib.settings import ADAPT, MAX_OBJECTS

# A small folder gets several views of each photograph, so that it makes at least this many.
MIN_VIEWS = 96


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


def _export(kind: str, arguments: argparse.Namespace) -> int:
    """Run ``segment``, ``detect`` or ``foreground``, as the ``kind`` of :mod:`export` says."""
    from cwlib.cli import export, listing, outputs

    command, out = export.COMMANDS[kind], arguments.out
    inputs, faults = outputs.inputs(arguments.paths, _say)
    options = {name: getattr(arguments, name) for name in command.options}
    with outputs.Folder(out, command, arguments.model, options, _say) as folder:
        coco = listing.Listing(folder, arguments)
        jobs, done, refused = folder.plan(inputs, coco.check)
        for fault in faults + refused:
            _say(fault)

        def work(tool: Any, file: Path) -> None:
            content = outputs.content(file)  # Before it is read, in case it is changing.
            pictures, record = command.run(tool, file, **options)
            coco.check(file, pictures[0].size)
            jobs[file].write(content, pictures, record)

        made = 0
        # Closing waits for the photographs in hand, so that the COCO file has them too.
        results = _each(command.tool, work, list(jobs), arguments)
        with coco.kept(jobs.values()) as refresh, closing(results):
            for succeeded in results if jobs else ():
                made += succeeded
                refresh()
    before = f", of which {done} had been done before" if done else ""
    print(f"{command.did} {made + done} of {len(inputs)} images into {out}{before}")
    return int(made + done < len(inputs) or bool(faults))


def _say(text: str) -> None:
    from tqdm import tqdm

    tqdm.write(f"cwlib: {text}", sys.stderr)


def _each(
    name: str, work: Callable[[Any, Path], Any], files: list[Path], arguments: argparse.Namespace
) -> Generator[bool, None, None]:
    """Whether the work succeeded, for each file in order. A failure is named on standard error."""
    from tqdm import tqdm

    alone = "torch" not in sys.modules  # A calling program may have started CUDA, and cannot fork.
    with _importing():
        from cwlib.cli import workers

        with workers.processes(files if alone else [], arguments.device) as count:
            tool = getattr(cwlib, name)

    def load() -> Callable[[Path], Any]:
        return partial(work, tool(arguments.model, device=arguments.device))

    with closing(workers.started(load, files, count())) as futures:
        for future in tqdm(futures, total=len(files), unit="photo", disable=None):
            try:
                future.result()
            except CwlibError as error:
                _say(str(error))
            yield not future.exception()


def _evaluate(arguments: argparse.Namespace) -> int:
    from cwlib.scoring import saved

    options = {name: getattr(arguments, name) for name in ("truth", "task", "protocol", "data")}
    result = saved.evaluate(arguments.predictions, **options)
    print(json.dumps(result) if arguments.json else saved.table(result))
    return 0


def _train(arguments: argparse.Namespace) -> int:
    out: Path = arguments.out
    refuse_existing(out)  # Saving would too, but only after training.
    if not arguments.folder.is_dir():
        raise CwlibError(f"{arguments.folder} is not a folder.")
    settings = ADAPT.replace(slots=arguments.slots, steps=arguments.steps, seed=arguments.seed)
    out.parent.mkdir(parents=True, exist_ok=True)
    with _importing():
        from cwlib.backbone import Backbone
        from cwlib.cli.heap import train
        from cwlib.cli.outputs import inputs
        from cwlib.datasets import Sample
        from cwlib.runtime import distributed

    distributed.join()
    backbone = Backbone.of(settings, device=arguments.device)
    (files, faults), samples = inputs([arguments.folder], _say), []
    for fault in faults:
        _say(fault)
    # The backbone's pass is the dear part, so no view is made that the steps would not reach.
    reached, every, taken = settings.steps * settings.batch_size, len(files), list(files)
    if every > reached:
        taken = [taken[n * every // reached] for n in range(reached)]
        _say(f"{settings.steps} steps reach {reached} of the {every} images; --steps takes more.")
    for sample in (Sample(file.name, file) for file in taken):
        try:
            sample.image()
            samples.append(sample)
        except CwlibError as error:
            _say(str(error))
    if not samples:
        raise CwlibError(f"There is no readable image in {arguments.folder}.")
    settings = settings.replace(views=math.ceil(min(MIN_VIEWS, reached) / len(samples)))
    checkpoint = Path(f"{out}.checkpoint")
    run = train(settings, samples, backbone, checkpoint=checkpoint)
    if distributed.rank() > 0:
        return 0
    run.model.save(out)
    checkpoint.unlink()
    print(f"Trained on {len(samples)} of {every} images; the model is {out}")
    return int(len(samples) < len(taken) or bool(faults))


def _cache(arguments: argparse.Namespace) -> int:
    for file in (files := cached_files() if arguments.clear else []):
        file.unlink(missing_ok=True)
    for folder in {file.parent for file in files}:
        with suppress(OSError):  # It holds something else.
            folder.rmdir()
            folder.parent.rmdir()
    size = sum(file.stat().st_size for file in cached_files())
    print(f"{size / 1e6:,.0f} MB of features in {cache_root()}")
    return 0


def _object_count(text: str) -> int:
    if not (text.isdigit() and 1 <= int(text) <= MAX_OBJECTS):
        raise argparse.ArgumentTypeError(f"must be from 1 to {MAX_OBJECTS}, not {text}")
    return int(text)


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"must be from 0 to 1, not {text}")


def _path(text: str) -> Path:
    return Path(text).expanduser()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("cwlib", description="Find objects in photographs.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    purposes = {
        "segment": "write each photograph's objects and an overlay",
        "detect": "write each photograph's things, with scores, as a COCO file",
        "foreground": "write each salient object and a cut-out",
    }
    segment, detect, foreground = (commands.add_parser(k, help=v) for k, v in purposes.items())
    for kind, command in zip(purposes, (segment, detect, foreground), strict=True):
        command.set_defaults(
            run=partial(_export, kind), coco=kind == "detect", polygons=False, ids=None
        )
        add = command.add_argument
        add("paths", nargs="+", type=_path, metavar="PATH", help="image files or folders")
        add("--out", required=True, type=_path, metavar="DIR", help="where the results go")
        add("--model", type=_path, metavar="FILE", help="in place of the default model")
    add = segment.add_argument
    add("--coco", action="store_true", help="also write DIR/cwlib-coco.json")
    add(
        "--max-objects", type=_object_count, default=MAX_OBJECTS, metavar="N", help="for each image"
    )
    add = detect.add_argument
    add("--min-score", type=_share, default=0.0, metavar="S", help="leave out things below this")
    for add in (segment.add_argument, detect.add_argument):
        add("--ids", type=_path, metavar="FILE", help="a COCO file whose image ids are kept")
        add("--polygons", action="store_true", help="in the COCO file, in place of run lengths")

    evaluate = commands.add_parser("evaluate", help="score saved masks, whoever made them")
    evaluate.set_defaults(run=_evaluate)
    add = evaluate.add_argument
    add("predictions", metavar="PREDICTIONS", help="a folder of PNGs, or a COCO file")
    add("--truth", required=True, help="a folder of PNGs, a COCO file, or such as voc:val")
    add("--task", help="discovery, saliency or detection; by default, what the files suggest")
    add("--protocol", help="for discovery: standard (the default), spot or authors")
    add("--data", metavar="DIR", help="the root of the datasets; default: $CWLIB_DATA, or ./data")
    add("--json", action="store_true", help="print one JSON object in place of the table")

    train = commands.add_parser("train", help="fit the default model to unlabelled photographs")
    train.set_defaults(run=_train)
    add = train.add_argument
    add("folder", type=_path, metavar="FOLDER", help="searched with its subfolders")
    add("--out", required=True, type=_path, metavar="FILE", help="the model file to write")
    for name in ("slots", "steps", "seed"):
        add(f"--{name}", type=int, default=getattr(ADAPT, name), help="default: %(default)s")

    for command in (segment, detect, foreground, train):
        command.add_argument("--device", default="auto", help="auto, cpu, cuda or cuda:N")

    cache = commands.add_parser("cache", help="show the size of the feature cache")
    cache.set_defaults(run=_cache)
    cache.add_argument("--clear", action="store_true", help="delete the cached features")
    return parser


@contextmanager
def _stoppable() -> Iterator[None]:
    """Take ``kill``, which is how a job scheduler stops a run, as Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = _parser().parse_args(argv)
    try:
        with _stoppable():
            return arguments.run(arguments)
    except (CwlibError, OSError) as error:
        print(f"cwlib: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
