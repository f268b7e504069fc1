"""Several models as one: the pipeline, its fitting and its analyses."""
