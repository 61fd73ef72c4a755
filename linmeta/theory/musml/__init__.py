"""Claims from Jiang, Kwok and Zhang, "Subspace Learning for Effective Meta-Learning" (ICML 2022).

Statements are as read from the paper's text. docs/musml-theory.md gives the arguments.
"""
