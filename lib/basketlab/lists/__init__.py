"""Benchmark recommenders by suggestion survival time on shopping lists (Schopfer and Keller, 2014)."""

from basketlab.lists.chain import Rates
from basketlab.lists.log import OWN
from basketlab.lists.mixtures import Mixture, mixture
from basketlab.lists.policy import Policy, Tally, tallies, trial
from basketlab.lists.results import Benchmark, benchmark
from basketlab.lists.simulation import EXAMPLE_RATES, coverage, simulate, true_deleted
lazy from basketlab.extensions import Replay, replay

__all__ = [
    "EXAMPLE_RATES",
    "OWN",
    "Benchmark",
    "Mixture",
    "Policy",
    "Rates",
    "Replay",
    "Tally",
    "benchmark",
    "coverage",
    "mixture",
    "replay",
    "simulate",
    "tallies",
    "trial",
    "true_deleted",
]
