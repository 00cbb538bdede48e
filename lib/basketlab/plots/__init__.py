"""Figures: each function takes a table, and returns the axes or, if it has several panels, the figure."""
