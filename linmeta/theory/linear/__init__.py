"""Claims about the linear estimators. "The paper" is Thekumparampil, Jain, Netrapalli and Oh (NeurIPS 2021)."""
