"""Consistency: plain state machines and arithmetic, with no I/O."""
