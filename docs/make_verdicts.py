"""Writes verdicts.md from the results of full runs, which it keeps beside the page.

Run ``linmeta verify --full --seed N``, and then ``python docs/make_verdicts.py report/results.json``.
A run of some claims replaces only theirs.
"""

import json
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

DOCS = Path(__file__).parent
INTRODUCTION = """\
# The table of verdicts

This page is generated from [results.json](results.json), the output of `linmeta verify --full`. Each claim was fixed
before its run, whose seed stands beside it and had not been used for that claim before. Statements are as read from the
papers' text, and we lack the appendix of Thekumparampil et al. A verdict covers only the range tried.

| Finding | Claims | Meaning |
|---|---|---|
| holds | {counts[holds]} | Every check holds, and rejects its negative control |
| refuted | {counts[refuted]} | The source's own statement fails, under all of its assumptions |
| not reproduced here | {counts[not reproduced here]} | It fails with settings, a problem or a baseline of ours |
| vacuous | {counts[vacuous]} | The bound says no more than is true in any case |
| inconclusive | {counts[inconclusive]} | This run did not decide |

Each negative finding has a positive control: a case on which the same check holds. The report of a run has every
control, range and figure. [MUSML's theory](musml-theory.md) has the counterexamples and the repairs, and
[Claims and reports](verifying.md) shows how to run any claim again.
"""
# Claims whose check differs from the one in the published run. Empty this with the next full run.
REVISED = {
    "figure2": "The claim's check counts runs in place of this mean, which a few rare values left open. With "
    '`--full --seed 4712` it finds 0.015 [0.006, 0.032]: "not reproduced here".'
}


def text(value):
    """As a cell of a Markdown table shows it."""
    return re.sub(r"([\\|*_<`\[$])", r"\\\1", str(value))


def anchor(result):
    """As GitHub and MyST make it from the section's heading."""
    return re.sub(r"[^\w-]", "", f"{result['claim']} {result['finding']}".lower().replace(" ", "-"))


def section(result):
    lines = [
        f"### `{result['claim']}`: {result['finding']}",
        "",
        f"{text(result['statement'])} ({text(result['source'])}; seed {result['seed']})",
    ]
    if result["formula"]:
        lines += ["", "```math", result["formula"], "```"]
    if result["flag"]:
        lines += ["", f'**This run: {result["flag"]}.** The documented verdict is "{result["documented"]}".']
    lines += ["", "| Check | Verdict | Measured, with its 95% interval | Target |", "|---|---|---|---|"]
    positive = [own | {"name": f"Positive control: {own['name']}"} for own in result["positive_controls"]]
    for check in result["checks"] + positive:
        lines.append("| " + " | ".join(text(check[key]) for key in ("name", "verdict", "measured", "target")) + " |")
    if result["claim"] in REVISED:
        lines += ["", REVISED[result["claim"]]]
    return "\n".join(lines)


def page(results):
    by_work = defaultdict(list)
    for result in results:
        by_work[result["work"]].append(result)
    parts = [INTRODUCTION.format(counts=Counter(own["finding"] for own in results)).rstrip()]
    for work, own in by_work.items():
        rows = [f"| [`{result['claim']}`](#{anchor(result)}) | {result['finding']} |" for result in own]
        parts += [f"## {text(work)}", "\n".join(["| Claim | Finding |", "|---|---|", *rows]), *map(section, own)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    kept = DOCS / "results.json"
    runs = [json.loads(Path(path).read_text(encoding="utf-8")) for path in (kept, *sys.argv[1:])]
    results = list({result["claim"]: result for run in runs for result in run}.values())
    kept.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    (DOCS / "verdicts.md").write_text(page(results), encoding="utf-8")
