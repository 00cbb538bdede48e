"""The base class, the registry, the thesis's models and the baselines."""
