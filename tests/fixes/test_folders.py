"""Only what was written is deleted, and never what is being rehearsed."""

import json
from pathlib import PurePosixPath as Place

import pytest

from kube_rehearsal import InputError, rehearse_upgrade
from kube_rehearsal.fixes.output import folders
from kube_rehearsal.inputs.sources.files import WRITTEN_LIST, find_inputs
from kube_rehearsal.inputs.values.supplied import Supplied


@pytest.fixture
def out(tmp_path):
    (tmp_path / "chart").mkdir()
    (tmp_path / "chart/values.yaml").write_text("mine")
    (out := tmp_path / "out").mkdir()
    folders.write(out / "fixed", {Place("a/b.yaml"): b"b", Place("chart"): tmp_path / "chart"}, private=True)
    folders.write(out / "fixes", {Place("01.yaml"): b"patch"}, private=False)
    return out


def test_the_copy_is_for_its_owner_alone(out):
    assert [(out / each).stat().st_mode & 0o777 for each in ("fixed", "fixed/a", "fixed/a/b.yaml")] == [
        0o700,
        0o700,
        0o600,
    ]


def test_the_next_run_clears_them_even_if_it_is_refused(out):
    with pytest.raises(InputError, match="no such file"):
        rehearse_upgrade(out / "absent.yaml", to="1.31", out=out)
    assert not (out / "fixed").exists()
    assert not (out / "fixes").exists()
    assert (out.parent / "chart/values.yaml").read_text() == "mine"


@pytest.mark.parametrize("name", ["fixed/a/b.yaml", "fixes/notes.md"])
def test_what_the_user_wrote_or_edited_stays_and_stops_another_fix(out, name):
    (out / name).write_text("mine")
    folders.forget_fixes(out, [], fixing=False)
    with pytest.raises(InputError, match=f"{name}: this would be replaced"):
        rehearse_upgrade(out / "absent.yaml", to="1.31", out=out, fix=True)
    assert (out / name).read_text() == "mine"
    assert not (out / "fixes/01.yaml").exists()


@pytest.mark.parametrize("name", ["fixed", "fixed/a/b.yaml", "fixed/chart", "fixed/chart/values.yaml"])
def test_they_stay_while_they_are_the_input(out, name):
    folders.forget_fixes(out, [out / name], fixing=False)
    with pytest.raises(InputError, match="choose another --out"):
        folders.forget_fixes(out, [out / name], fixing=True)
    assert (out / "fixed/a/b.yaml").exists()
    assert (out / "fixes/01.yaml").exists()


def test_a_damaged_list_deletes_nothing_outside(out):
    mine, listed = out.parent / "chart/values.yaml", out / "fixed" / WRITTEN_LIST
    folders.write(out / "other", {Place("same"): b"mine"}, private=False)
    digest = json.loads((out / "other" / WRITTEN_LIST).read_text())["files"]["same"]
    names = (str(mine), "../../chart/values.yaml", "chart/values.yaml")
    for text in (json.dumps({"files": dict.fromkeys(names, digest)}), "{", "[]"):
        listed.write_text(text)
        folders.clear(out / "fixed")
        assert mine.exists()


def test_a_folder_of_inputs_is_read_without_them(out):
    assert [each.entry.name for each in find_inputs([out.parent], Supplied()).files] == ["values.yaml"]
    assert "b.yaml" in [each.entry.name for each in find_inputs([out / "fixed"], Supplied()).files]
