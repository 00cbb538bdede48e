"""Helpers for the tests of local, resumed and distributed sweeps."""

SPECS = ["user:k=5", "user:k=50", "rw:d=0.2", "bsrw:base=cos,d=0.2", "bsrw:base=cos,d=0.4", "ease"]


def select_metrics(results):
    """Return the table `results` without its timings and notes."""
    return results.drop(columns=["fit_seconds", "test_seconds", "query_ms", "notes"], errors="ignore")
