"""Makes the nightly workflow for GitHub Actions or GitLab CI.

The workflow's file must be at the top of the repository, while the suite may be in any folder below it.
"""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from kube_rehearsal.model.errors import InputError
from kube_rehearsal.scaffold.writing import filled

# A folder name of this form needs no quoting in YAML, in a shell or in a glob pattern.
_PLAIN_FOLDER = re.compile(r"\.?[A-Za-z0-9_][A-Za-z0-9_./-]*")
# A workload's name of this form is safe in a YAML line, and holds no expression of a CI system.
_PLAIN_WORKLOAD = re.compile(r"[A-Za-z0-9][A-Za-z0-9_./-]*")
_REFRESH = "A snapshot goes stale. To renew it here, give the job a kubeconfig that may only read, and add:"
_SNAPSHOT_STEPS = {
    "github": "\n      # {why}\n      # - run: {command}",
    "gitlab": "\n    # {why}\n    # - {command}",
}


@dataclass(frozen=True)
class Workflow:
    """The workflow of one suite. `system` is "github" or "gitlab"."""

    system: str
    # The top of the repository relative to the suite's folder.
    top: Path
    # The suite's folder relative to the top of the repository.
    suite: Path
    # Whether it also has a job on kind, and the workloads that this job passes to --focus.
    has_kind_job: bool = False
    focus: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return "-".join(["rehearsal", *re.findall(r"[A-Za-z0-9_]+", str(self.suite))])

    @property
    def file(self) -> Path:
        return self.top / (".github/workflows" if self.system == "github" else ".gitlab") / f"{self.name}.yml"

    @property
    def pipeline(self) -> Path:
        return self.top / ".gitlab-ci.yml"

    @property
    def inclusion(self) -> str:
        """The lines that .gitlab-ci.yml needs in order to run this workflow."""
        return f"include:\n  - local: .gitlab/{self.name}.yml\n"

    def text(self, snapshot: Path | None) -> str:
        prefix = "".join(f"{each}/" for each in self.suite.parts)
        refresh = _SNAPSHOT_STEPS[self.system] if snapshot else ""
        values = {
            "name": self.name,
            "folder": f"./{prefix}",
            "prefix": prefix,
            "refresh": refresh.format(why=_REFRESH, command=f"rehearse snapshot -o {snapshot}"),
            "focus": "".join(f" --focus {shlex.quote(each)}" for each in self.focus),
        }
        jobs = [self.system, f"{self.system}-kind"] if self.has_kind_job else [self.system]
        return "".join(filled(f"{each}.yml", **values) for each in jobs)


def repository_top() -> Path:
    """Return the top of the Git repository, or the current folder if it is not in one."""
    here = Path.cwd()
    return next((each for each in (here, *here.parents) if (each / ".git").exists()), here)


def workflow_for(
    system: str | None, *, kind_job: bool = False, focus: tuple[str, ...] = ()
) -> Workflow | None:
    """Return the workflow for the value of --ci, or None for "none".

    Without a value it is for GitHub, unless the repository has CI files only for GitLab. Naming workloads
    in `focus` implies `kind_job`.
    """
    kind_job = kind_job or bool(focus)
    if system == "none":
        if kind_job:
            raise InputError("--ci none writes no workflow, so there can be no job on kind")
        return None
    for each in focus:
        if not _PLAIN_WORKLOAD.fullmatch(each):
            raise InputError(f"--kind-focus takes workloads such as shop/web, not {each!r}")
    if system not in (None, *_SNAPSHOT_STEPS):
        raise InputError(f"--ci takes github, gitlab or none, not {system!r}")
    top = repository_top()
    suite = Path.cwd().relative_to(top)
    if suite.parts and not _PLAIN_FOLDER.fullmatch(suite.as_posix()):
        raise InputError(
            f"a workflow cannot name the folder {suite.as_posix()!r}; use one with only letters, digits, "
            "dots, dashes and underscores in its name, or pass --ci none"
        )
    uses_gitlab = (top / ".gitlab-ci.yml").exists() or (top / ".gitlab").is_dir()
    usual = "gitlab" if uses_gitlab and not (top / ".github/workflows").is_dir() else "github"
    return Workflow(system or usual, Path(*(".." for _ in suite.parts)), suite, kind_job, focus)
