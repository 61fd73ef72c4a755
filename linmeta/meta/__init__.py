"""MUSML (Jiang, Kwok and Zhang, 2022) and its baselines, with exact meta-gradients and no autograd."""
