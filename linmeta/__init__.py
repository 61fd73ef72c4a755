"""Meta-learning with shared subspaces, and checks of its theory by experiment."""
