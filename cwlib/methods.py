"""cwlib's own methods, by the names that settings give them."""

from typing import Any

from cwlib.baselines.autoencoder import SlotAutoencoder
from cwlib.baselines.dinosaur import Dinosaur, DinosaurMlp
from cwlib.baselines.slate import BoQsa, Slate
from cwlib.cyclic_walks import CyclicWalks
from cwlib.errors import CwlibError
from cwlib.objects import ObjectSlots
from cwlib.peekaboo import Peekaboo
from cwlib.salient import SalientHead
from cwlib.settings import Settings
from cwlib.things import ThingHead
from cwlib.variants import FineTuned, Reconstructing

_PAPERS: list[Any] = [CyclicWalks, Reconstructing, FineTuned, Peekaboo]
_OWN = [SalientHead, ThingHead, ObjectSlots]
_BASELINES = [SlotAutoencoder, Slate, BoQsa, Dinosaur, DinosaurMlp]
BUILT_IN = {each.name: each for each in (*_PAPERS, *_BASELINES, *_OWN)}


def kind(settings: Settings) -> Any:
    """The class of the method that ``settings`` name."""
    if not (found := settings.kind or BUILT_IN.get(settings.method)):
        raise CwlibError(f"These settings lack their class; pass them to {settings.method}.recipe.")
    return found


def create(settings: Settings, width: int) -> Any:
    """An untrained model of that method."""
    return kind(settings)(settings, width)
