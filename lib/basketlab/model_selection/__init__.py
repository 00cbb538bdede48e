"""Choosing a model for a shop: the comparison, daily evaluation, backtests, and the list replay."""
