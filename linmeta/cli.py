"""The ``linmeta`` command. It imports the library only once it has work to do."""

import argparse
import sys
import textwrap
from collections.abc import Sequence
from pathlib import Path

import linmeta

_EXIT_STATUSES = {"passed": 0, "failed": 1, "inconclusive": 3}
_BAD_ARGUMENTS = 2  # as in argparse


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="linmeta", description="Check the theory of meta-learning by experiment.")
    parser.add_argument("--version", action="version", version=f"linmeta {linmeta.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("claims", help="list the claims, with their documented verdicts")
    verify = commands.add_parser(
        "verify",
        help="run the experiments and write a report",
        epilog="The exit status is 0 if every claim got its documented verdict. It is 1 if a verdict contradicts that, "
        "a control fails or an experiment raises an error, 2 for bad arguments, and 3 if a claim was left undecided.",
    )
    verify.add_argument(
        "claims", nargs="*", metavar="CLAIM", help="a name, or a family such as theorem1 (default: all)"
    )
    verify.add_argument("--full", action="store_true", help="run the larger experiments")
    verify.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    verify.add_argument("--out", type=Path, default=Path("report"), metavar="DIR", help="default: report")
    verify.add_argument("--jobs", type=int, default=-1, metavar="N", help="worker processes (default: all cores)")
    verify.add_argument("--device", choices=["cpu", "cuda"], help="default: cpu")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _parser()
    args = parser.parse_args(argv)
    if args.command == "claims":
        for claim in linmeta.claims().values():
            statement = textwrap.fill(claim.statement, 100, initial_indent="    ", subsequent_indent="    ")
            print(f"{claim.name} ({claim.expected}): {claim.source}\n{statement}")
        return 0
    if args.jobs == 0:
        parser.error("--jobs must not be 0")
    try:
        report = linmeta.verify(
            args.claims, full=args.full, seed=args.seed, out=args.out, n_jobs=args.jobs, device=args.device
        )
    except (ValueError, OSError, linmeta.DeviceError) as error:
        print(f"linmeta: {error}", file=sys.stderr)
        return _BAD_ARGUMENTS
    print(f"{report}\n\n{report.status.capitalize()}. Report: {args.out / 'report.html'}")
    return _EXIT_STATUSES[report.status]
