"""Devices, processes and files: what knows nothing of images or methods."""
