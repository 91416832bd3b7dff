"""Boosted trees, random forests and single decision trees."""
