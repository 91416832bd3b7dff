"""Side-by-side timings against the established tools. Run `python -m benchmarks [NAME]`."""
