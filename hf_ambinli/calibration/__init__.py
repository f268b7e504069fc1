"""Fit a calibration to logits, and fold it into the last layer of a model."""
