"""A docker command that keeps its containers, volumes, networks and images in a file, and runs nothing."""

import fcntl
import json
import re
import sys
from contextlib import contextmanager
from pathlib import Path

INFO = {
    "NCPU": 8,
    "MemTotal": 16 * 2**30,
    "Architecture": "aarch64",
    "OSType": "linux",
    "CgroupVersion": "2",
    "ServerVersion": "27.0.1",
    "DockerRootDir": "/var/lib/docker",
}


class PaperDocker:
    def __init__(self, file):
        self._file = Path(file)

    @classmethod
    def install(cls, folder, monkeypatch):
        """It becomes the only program on the PATH, so no real engine can be reached."""
        folder.mkdir()
        state = folder / "state.json"
        state.write_text(json.dumps({"info": INFO, "objects": []}))
        (folder / "docker").write_text(f'#!/bin/sh\nexec "{sys.executable}" -IS "{__file__}" "{state}" "$@"')
        (folder / "docker").chmod(0o755)
        monkeypatch.setenv("PATH", str(folder))
        return cls(state)

    @contextmanager
    def state(self):
        with self._file.open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            state = json.load(file)
            yield state
            file.seek(0)
            file.truncate()
            json.dump(state, file)

    def add(self, kind, name, labels, *, stuck=False):
        with self.state() as state:
            state["objects"].append({"kind": kind, "name": name, "labels": labels, "stuck": stuck})

    def names(self):
        with self.state() as state:
            return sorted(each["name"] for each in state["objects"])

    def run(self, kind, verb, *rest):
        with self.state() as state:
            if kind == "info":
                print(json.dumps(state["info"]))
                return
            for each in [each for each in state["objects"] if each["kind"] == kind]:
                if verb == "ls":
                    _show(each, rest)
                elif verb == "rm" and each["name"] in rest:
                    if each["stuck"]:
                        sys.exit(f"{each['name']} is in use")
                    state["objects"].remove(each)


def _show(each, flags):
    labels = each["labels"]
    has = {*labels, *(f"{key}={value}" for key, value in labels.items())}
    if has >= {flag.removeprefix("--filter=label=") for flag in flags if flag.startswith("--filter")}:
        asked = re.search(r'\.Label "(.*?)"', flags[-1])
        print(json.dumps([each["name"], labels[asked[1]]]) if asked else each["name"])


if __name__ == "__main__":
    PaperDocker(sys.argv[1]).run(*sys.argv[2:])
