"""Any source to one schema, in three steps: `reading` gives a table, `votes` its votes, and `load` the dataset."""
