"""Masks to scores, with no backbone and no PyTorch."""
