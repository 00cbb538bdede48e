"""Holdout evaluation: targets, trials, metrics, sweeps and bootstrap intervals."""
