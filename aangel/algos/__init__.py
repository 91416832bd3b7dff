"""The algorithms. Each is written against `aangel.program`, as a user's would be."""
