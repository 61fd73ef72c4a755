"""Times every feature beside its best peer or a floor: ``python benchmarks/table.py [SECTION ...] [--seed N]``."""

import argparse
from statistics import geometric_mean

import pandas as pd
import rows_fits
import rows_mixed_models
import rows_tables
import rows_workflows

SECTIONS = rows_fits.SECTIONS | rows_mixed_models.SECTIONS | rows_tables.SECTIONS | rows_workflows.SECTIONS


def show(name, rows):
    table = pd.DataFrame(rows)
    print(f"\n### {name}\n\n{table.to_markdown(index=False, floatfmt='.3g')}", flush=True)
    if name == "fits":
        by_moments = table["feature"].str.startswith("MoM")
        for kind, part in ("iterative", table[~by_moments]), ("moment", table[by_moments]):
            worst = part.loc[part["peer / ours"].idxmin()]
            print(
                f"\nOver the {kind} fits: geometric mean {geometric_mean(part['peer / ours']):.2f}, "
                f"minimum {worst['peer / ours']:.2f} ({worst['feature']} on {worst['case']})"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--seed", type=int, default=0, help="of the random shapes")
    parser.add_argument("--shape", help="one case, such as 15,2,100,20 or 15,2,100,20,f32, for fits and interfaces")
    args = parser.parse_args()
    if args.shape:
        if not set(args.sections) <= rows_fits.ROWS_OF_A_SHAPE.keys():
            parser.error(f"--shape goes with {' and '.join(rows_fits.ROWS_OF_A_SHAPE)}")
        for name in args.sections or rows_fits.ROWS_OF_A_SHAPE:
            show(name, rows_fits.ROWS_OF_A_SHAPE[name](rows_fits.problem_named(args.shape)))
    else:
        for name in args.sections or SECTIONS:
            show(name, SECTIONS[name](args.seed))
