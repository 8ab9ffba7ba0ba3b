"""Times the whole of `rehearse upgrade --engine kind` on one control-plane node and two workers."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
FILES = (ROOT / "clusters" / "two-workers.yaml", ROOT / "fixtures" / "web.yaml")


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        arguments = ["upgrade", *map(str, FILES), "--from=1.33", "--to=1.34", "--engine=kind", f"--out={out}"]
        started = time.perf_counter()
        subprocess.run([sys.executable, "-m", "kube_rehearsal", *arguments], check=True)
        seconds = time.perf_counter() - started
        result = json.loads(Path(out, "result.json").read_text())
    upgrading = result["duration_seconds"] - result["skipped_seconds"]
    print(f"{seconds:.0f} s in all, {upgrading:.0f} s of them from the first change until the cluster rests")


if __name__ == "__main__":
    main()
