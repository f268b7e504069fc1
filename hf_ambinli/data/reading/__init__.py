"""The first step: a source to a table, without asking what its columns mean."""
