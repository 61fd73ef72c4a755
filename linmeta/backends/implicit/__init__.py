"""A Gaussian X that is drawn only along the directions in which it is multiplied."""
