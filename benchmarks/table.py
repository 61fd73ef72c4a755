"""Times every feature beside its best peer or a floor: ``python benchmarks/table.py [SECTION ...] [--seed N]``."""

import argparse

import pandas as pd
import rows_fits
import rows_workflows

SECTIONS = rows_fits.SECTIONS | rows_workflows.SECTIONS

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="of the random shapes")
    args = parser.parse_args()
    for name in args.sections or SECTIONS:
        table = pd.DataFrame(SECTIONS[name](args.seed))
        print(f"\n### {name}\n\n{table.to_markdown(index=False, floatfmt='.3g')}", flush=True)
        if name == "fits":
            iterative = table[~table["feature"].str.startswith("MoM")]["peer / ours"]
            print(f"\nGeometric mean over the iterative fits: {iterative.prod() ** (1 / len(iterative)):.2f}")
