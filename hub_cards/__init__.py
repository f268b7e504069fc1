"""Jinja templates of the cards. Installed as `hf_ambinli.hub_cards`."""
