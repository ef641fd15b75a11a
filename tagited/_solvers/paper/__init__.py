"""The method of Yang et al. (2017), which puts the loss on the training rows themselves."""
