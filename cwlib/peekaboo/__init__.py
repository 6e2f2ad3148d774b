"""PEEKABOO (Zunair and Ben Hamza, 2024), and FOUND (Siméoni et al., 2023), which it builds on."""

from cwlib.peekaboo.head import Peekaboo, found_seed, refine, solve, zeta

__all__ = ["Peekaboo", "found_seed", "refine", "solve", "zeta"]
