"""EmpiricalBayes: its likelihood, the search for the best model, and its predictions."""
