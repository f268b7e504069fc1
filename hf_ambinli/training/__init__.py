"""Train on votes: the collator and the trainer."""
