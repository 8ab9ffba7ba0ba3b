"""Dumps of a real control plane, whose answers come from upgrading it with the real `kubectl drain`."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

USUAL, CACHED = ("-m", "kube_rehearsal"), (Path(__file__).with_name("cached.py"),)


@dataclass(frozen=True)
class Case:
    folder: Path

    @property
    def name(self):
        return self.folder.name

    @property
    def expected(self):
        return json.loads((self.folder / "expect.json").read_text())

    def command(self, out, python=USUAL):
        """To be run in its folder."""
        return [sys.executable, *python, "upgrade", *self.expected["args"], "--out", out]

    def check(self, status, out, told=""):
        expected = self.expected
        assert status == (0 if expected["verdict"] == "safe" else 1), told
        result = json.loads((out / "result.json").read_text())
        assert result["verdict"] == expected["verdict"], told
        assert _pairs(result["findings"]) == _pairs(expected["findings"]), told
        for workload, words in expected["mentions"].items():
            causes = " ".join(each["cause"] for each in result["findings"] if each["workload"] == workload)
            assert [word for word in words if word not in causes] == [], causes


def _pairs(findings):
    return {(each["effect"], each["workload"]) for each in findings}


CASES = [Case(each) for each in sorted((Path(__file__).parents[1] / "cases").iterdir())]
