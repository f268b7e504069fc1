"""Files and datasets to one schema, in three steps: `tables`, then `votes`, then `load`."""
