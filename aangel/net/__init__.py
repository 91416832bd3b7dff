"""Frames, calls and connections. Knows nothing of models."""
