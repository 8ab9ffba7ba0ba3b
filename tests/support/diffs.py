"""Makes the diff for some fixes, gives it to the real `git apply`, and reads the repository again."""

import subprocess
from pathlib import Path
from types import SimpleNamespace

from kube_rehearsal.fixes.changes import Addition, Edit, EditType, ProposedFix, Ref, by_ref
from kube_rehearsal.fixes.diff.assembly import DiffMaker
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.values.supplied import Supplied
from kube_rehearsal.model.version import Version
from support.gitops import make

WEB, BUDGET = Ref("", "Deployment", "shop", "web"), Ref("", "PodDisruptionBudget", "shop", "web")


def scale(target=WEB, replicas=2, *, with_budget=False):
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": "web"}}}
    budget = Addition(
        make("policy/v1", "PodDisruptionBudget", target.name, target.namespace, spec=spec), target
    )
    return ProposedFix(
        f"Scale {target}.", (Edit(target, ("spec", "replicas"), replicas),), (budget,) * with_budget
    )


def relax(target=BUDGET):
    dropped = Edit(target, ("spec", "minAvailable"), how=EditType.DROP)
    return ProposedFix("Relax.", (dropped, Edit(target, ("spec", "maxUnavailable"), 1)))


def files_in(folder):
    found = (each for each in folder.rglob("*") if each.is_file() and ".git" not in each.parts)
    return {each.relative_to(folder).as_posix(): each.read_bytes() for each in found}


def git_apply(folder, text):
    run = subprocess.run(["git", "apply", "-"], cwd=folder, input=text, capture_output=True)
    assert run.returncode == 0, (run.stderr, text)


def apply_fixes(folder, *fixes, paths=None, new_groups=None, **supplied):
    """Return the diff, the text of each file that it changed below `folder`, and the objects afterwards."""
    paths, before = [Path(each) for each in paths or [folder]], files_in(folder)
    diff = DiffMaker(paths, new_groups, Supplied(**supplied), Version(32)).diff(fixes)
    assert files_in(folder) == before
    assert set(fixes) == diff.changed.keys() ^ diff.left_out.keys()
    if diff.text:
        git_apply(diff.root, diff.text)
    objects = by_ref(read_inputs(paths, Supplied(**supplied)).manifests)
    return SimpleNamespace(
        diff=diff,
        why=" ".join(diff.left_out.values()),
        changed={name: it.decode() for name, it in files_in(folder).items() if before.get(name) != it},
        specs={ref: each.body.get("spec") for ref, each in objects.items()},
        budgets=[each.body["spec"] for ref, each in objects.items() if ref.kind == "PodDisruptionBudget"],
    )
