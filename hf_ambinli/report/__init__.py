"""Plots, and the page that the commands write."""

from .plots import plot_entropy, plot_reliability, plot_simplex

__all__ = ["plot_entropy", "plot_reliability", "plot_simplex"]
