"""Words messages for people and models. It decides nothing."""
