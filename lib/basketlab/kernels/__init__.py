"""Compiled, threaded routines that the models share."""
