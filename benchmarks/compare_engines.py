"""Rehearses known cases on both engines, in the same node order, and prints a table of what each found.

A case is a folder whose expect.json has the `args` of `rehearse upgrade`. The order is the one in which the
embedded engine found most. The exit status is 1 if the engines differ on any case that kind can hold. Only
kind sends requests, so dropped ones are shown, but count as a difference only if they change the verdict.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
BAD_INPUT = 2


def rehearse(case: Path, out: Path, *options: str) -> dict | str:
    """Returns result.json, or the error if the input was refused."""
    arguments = [*json.loads((case / "expect.json").read_text())["args"], *options, f"--out={out}"]
    command = [sys.executable, "-m", "kube_rehearsal", "upgrade", *arguments]
    ran = subprocess.run(command, cwd=case, capture_output=True, text=True)
    if ran.returncode == BAD_INPUT:
        return " ".join(ran.stderr.rpartition("error: ")[2].split())
    return json.loads((out / "result.json").read_text())


def answer(result: dict, without: str = "") -> str:
    findings = (each for each in result["findings"] if each["effect"] != without)
    found = sorted({f"{each['effect']} {each['workload']}" for each in findings})
    asked = sorted({f"open question {each['kind']}" for each in result["open_questions"]})
    return ", ".join([result["verdict"], *found, *asked])


def compare(case: Path, out: Path) -> tuple[str, str, str]:
    """Returns "same", "different" or "refused", and what the embedded engine and kind said."""
    searched = rehearse(case, out / "search")
    if isinstance(searched, str):
        return "refused", searched, ""
    worst = max(searched["orders"], key=lambda each: each["findings"], default={"seed": 0})
    seed = f"--seed={worst['seed']}"
    embedded = answer(rehearse(case, out / "embedded", seed) if len(searched["orders"]) > 1 else searched)
    real = rehearse(case, out / "kind", seed, "--engine=kind")
    if isinstance(real, str):
        return "refused", embedded, real
    if answer(real, without="dropped-requests") == embedded:
        return "same", embedded, answer(real)
    return "different", embedded, ": ".join([answer(real), *real["errors"][:1]])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, default=[ROOT / "tests"], help="cases, at any depth")
    parser.add_argument("--out", type=Path, default=ROOT / "reports" / "out" / "engines")
    asked = parser.parse_args()
    print("| Case | The engines | Embedded | kind | Seconds |\n|---|---|---|---|---|")
    outcomes = []
    for case in (each.parent for folder in asked.folders for each in sorted(folder.rglob("expect.json"))):
        started = time.monotonic()
        row = compare(case, asked.out.resolve() / case.name)
        outcomes.append(row[0])
        print(f"| {case.name} | {' | '.join(row)} | {time.monotonic() - started:.0f} |", flush=True)
    return int("different" in outcomes or "same" not in outcomes)


if __name__ == "__main__":
    sys.exit(main())
