"""The `evaluate` modules, one a folder. Installed as `hf_ambinli.metrics`."""
