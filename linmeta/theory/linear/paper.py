"""The paper's name, and the problems on which its claims are checked."""

from linmeta.problems.linear import LinearProblem

PAPER = "Thekumparampil et al. 2021"
# The settings of the paper's figures are in its appendix, which we lack. These are ours.
CENTRE = LinearProblem(d=100, r=5, t=200, m=25, sigma=0.1)
# Cheap, and with d and m far enough above r for exponents in t and sigma.
SMALL = LinearProblem(d=20, r=2, t=400, m=25, sigma=0.1, task_vectors="unit")
