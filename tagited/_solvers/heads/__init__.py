"""From labels to targets, and the linear models that predict them."""
