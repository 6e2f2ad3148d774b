"""``python -m cwlib``, which is how ``torchrun`` starts the command."""

import sys

from cwlib.cli import main

sys.exit(main())
