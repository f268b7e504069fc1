"""Each command's steps: load, run, score, save. Mistakes are looked for before the slow work starts."""
