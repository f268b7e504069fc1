"""Plots, and the page that the commands write."""
