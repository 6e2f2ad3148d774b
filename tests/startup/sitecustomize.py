"""``make test`` has each Python process read this first.

The tests start dozens, and each would spend a fifth of its imports' time in the garbage collector.
"""

import gc

gc.set_threshold(200_000)
