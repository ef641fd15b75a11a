"""Dense phenotypes without labels: Poisson CP decomposition of the counts as given."""
