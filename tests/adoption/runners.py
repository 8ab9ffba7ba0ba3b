"""Small models of the two runners. Commands run as they stand; caches and artifacts are copies of files."""

import re
import shutil
from dataclasses import dataclass, field

import yaml
from adoption.shell import bash

_PROGRAMS = ".cache/kube-rehearsal"


@dataclass
class Night:
    failed: bool = False
    log: str = ""
    summary: str = ""
    artifact: set[str] = field(default_factory=set)
    outputs: dict[str, str] = field(default_factory=dict)


class Runner:
    """Each night has a fresh copy of the repository, and only the cache of the night before."""

    def __init__(self, repository, folder, environment, programs):
        self.repository, self.folder, self.environment = repository, folder, environment
        self.programs, self.cache, self.nights = programs, {}, 0

    def github(self, file, name, context=()):
        job, night = yaml.safe_load((self.repository / file).read_text())["jobs"][name], self._begin()
        values = {"github.workspace": self.work, "github.run_id": self.nights, "github.run_attempt": 1}
        values.update(context)

        def filled(text):
            return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: str(values[found[1]]), text)

        files = {
            each: self.temporary / each for each in ("GITHUB_PATH", "GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY")
        }
        stated = {key: filled(value) for key, value in job.get("env", {}).items()}
        values |= {f"env.{key}": value for key, value in stated.items()}
        environment = self.environment | stated | files | {"RUNNER_TEMP": self.temporary}
        folder = self.work / job.get("defaults", {}).get("run", {}).get("working-directory", ".")
        for step in job["steps"]:
            if not _holds(step.get("if"), values, night):
                continue
            if "run" in step:
                files["GITHUB_OUTPUT"].write_text("")
                ran = bash(filled(step["run"]), folder, environment)
                night.log, night.failed = night.log + ran.stdout, night.failed or bool(ran.returncode)
                outputs = dict(each.split("=", 1) for each in _text(files["GITHUB_OUTPUT"]).splitlines())
                added = _text(files["GITHUB_PATH"]).splitlines()
                environment["PATH"] = ":".join([*added, self.environment["PATH"]])
                values[f"steps.{step.get('id')}.outcome"] = "failure" if ran.returncode else "success"
            else:
                inputs = {key: filled(str(value)) for key, value in step.get("with", {}).items()}
                outputs = self._act(step["uses"].partition("@")[0], inputs, night)
            night.outputs |= outputs
            values |= {f"steps.{step.get('id')}.outputs.{key}": value for key, value in outputs.items()}
        night.summary = _text(files["GITHUB_STEP_SUMMARY"])
        return night

    def gitlab(self):
        [included] = yaml.safe_load((self.repository / ".gitlab-ci.yml").read_text())["include"]
        [job], night = (
            yaml.safe_load((self.repository / included["local"]).read_text()).values(),
            self._begin(),
        )
        stated = {
            key: value.replace("$CI_PROJECT_DIR", str(self.work)) for key, value in job["variables"].items()
        }
        environment = self.environment | stated | {"CI_PROJECT_DIR": self.work}
        for each in job["cache"]:
            self._restore(each["key"], each["paths"])
        ran = bash("\n".join(job["before_script"] + job["script"]), self.work, environment)
        night.log, night.failed = ran.stdout, bool(ran.returncode)
        night.summary = bash("\n".join(job["after_script"]), self.work, environment).stdout
        for each in job["cache"]:
            if each.get("when") == "always" or not night.failed:
                self._save(each["key"], each["paths"])
        if job["artifacts"].get("when") == "always" or not night.failed:
            night.artifact = set(
                self._files(job["artifacts"]["paths"] + job["artifacts"]["reports"]["junit"])
            )
        return night

    def _begin(self):
        self.nights += 1
        self.work, self.temporary = (self.folder / f"{each}-{self.nights}" for each in ("work", "temporary"))
        shutil.copytree(self.repository, self.work)
        self.temporary.mkdir()
        return Night()

    def _act(self, action, inputs, night):
        paths = inputs.get("path", "").splitlines()
        if action == "actions/cache/restore":
            return {"cache-matched-key": self._restore(inputs["restore-keys"], paths)}
        if action == "actions/cache/save":
            assert inputs["key"] not in self.cache, "GitHub never replaces a cache"
            self._save(inputs["key"], paths)
        elif action == "actions/upload-artifact":
            night.artifact = set(self._files(paths))
        else:
            assert action in ("actions/checkout", "actions/setup-python")
        return {}

    def _restore(self, prefix, paths):
        if paths == [_PROGRAMS]:
            # Too large to copy.
            (self.work / _PROGRAMS).parent.mkdir()
            (self.work / _PROGRAMS).symlink_to(self.programs)
        key = next((each for each in reversed(self.cache) if each.startswith(prefix)), "")
        for name, content in self.cache.get(key, {}).items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_bytes(content)
        return key

    def _save(self, key, paths):
        names = [] if paths == [_PROGRAMS] else self._files(paths)
        self.cache[key] = {name: (self.work / name).read_bytes() for name in names}

    def _files(self, patterns):
        found = [each for pattern in patterns for each in self.work.glob(pattern)]
        within = [each for folder in found for each in folder.rglob("*")]
        return [str(each.relative_to(self.work)) for each in (*found, *within) if each.is_file()]


def _holds(condition, values, night):
    if condition is None:
        return not night.failed
    first, *comparisons = condition.removeprefix("${{ ").removesuffix(" }}").split(" && ")
    assert first == "!cancelled()"
    return all(
        (values.get(left, "") == (right.strip("'") if "'" in right else values.get(right, "")))
        == (sign == "==")
        for left, sign, right in map(str.split, comparisons)
    )


def _text(file):
    return file.read_text() if file.exists() else ""
