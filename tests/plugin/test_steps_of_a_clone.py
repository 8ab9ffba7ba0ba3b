"""In a clone, as in the Docker image's /work, steps/ holds copies of the installed built-in steps."""

import shutil

from kube_rehearsal.plugin.collector import _own_step_names
from kube_rehearsal.plugin.suite import built_in


def test_copies_of_the_built_in_steps_are_not_taken_for_the_users_own(tmp_path):
    steps, feature = shutil.copytree(built_in("steps"), tmp_path / "steps"), tmp_path / "features/a.feature"
    assert _own_step_names(feature) == {}
    (steps / "given.py").write_text("mine = 1\n")
    assert _own_step_names(feature)["mine"] == 1
