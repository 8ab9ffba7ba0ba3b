"""What the reports of a built history of 500 nodes and 10,000 pods cost. No cluster is started."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from kube_rehearsal.model.progress import Progress
from kube_rehearsal.run.store.results_folder import ResultsFolder


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def main() -> None:
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    from support.records import large, record_of

    record = record_of(large())
    print(f"{len(record.parts[0].events)} events, {len(record.result.findings)} findings")
    with TemporaryDirectory() as folder:
        outputs, started = ResultsFolder(Path(folder)), cpu_seconds()
        outputs.save(record)
        saved = cpu_seconds()
        outputs.make_report(record.title, Progress())
        print(f"CPU time: {saved - started:.1f} s to save, {cpu_seconds() - saved:.1f} s for Allure")
        for file in (outputs.report, outputs.history, outputs.summary):
            print(f"{file.name}: {file.stat().st_size / 1e6:.3f} MB")


if __name__ == "__main__":
    main()
