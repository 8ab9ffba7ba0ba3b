"""One input gives one answer, also where luck may matter. `tox -e same-answer` runs this."""

import json
from dataclasses import replace

import pytest

from kube_rehearsal import rehearse_upgrade
from kube_rehearsal.model.events import Began, PodChanged
from kube_rehearsal.run.store.results_folder import ResultsFolder
from support.small_clusters import generate

pytestmark = [pytest.mark.cluster, pytest.mark.long, pytest.mark.timeout(1800)]
SIZES = (*[3, 4] * 13, 5, 6, 7, 8)
CLUSTERS = [
    generate(100 + number, nodes, is_dump=number % 9 not in (1, 6)) for number, nodes in enumerate(SIZES)
]
RUNS = 5
# The prober sends its requests by the wall clock.
BY_WALL_TIME = ("probes", "failed", "errors")


def rehearsed(cluster, folder):
    """The default run's folder of results. For one cluster in three, the control plane is upgraded too."""
    arguments = cluster.arguments | ({} if cluster.seed % 3 else {"version": "1.30"})
    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        # The HTML report is slow, and has no bearing on the result.
        patch.setattr(ResultsFolder, "make_report", lambda *_: None)
        patch.chdir(folder)
        cluster.write(folder / "cluster.json")
        result = rehearse_upgrade("cluster.json", **arguments, out=folder / "out")
    assert not result.other_errors
    return ResultsFolder(folder / "out")


def answer_in(results):
    answer = json.loads(results.result.read_text())
    answer["api"] = {key: value for key, value in answer["api"].items() if key not in BY_WALL_TIME}
    return answer


def lines_in(results):
    """Unlike dicts, lines differ if the keys come in another order."""
    return json.dumps(answer_in(results), indent=1).splitlines()


def pods_in(results):
    """Where each pod was when each rehearsal began, and what became of it when.

    The steps by which it was loaded are left out, and so is its uid, which the API server draws.
    """
    changes = {}
    for number, part in enumerate(results.stored().clusters[""].parts):
        has_begun = False
        for event in part.events:
            has_begun |= isinstance(event, Began)
            if isinstance(event, PodChanged):
                earlier = changes.get((number, event.pod), []) if has_begun else []
                changes[number, event.pod] = [*earlier, replace(event, uid="")]
    return changes


@pytest.mark.parametrize("cluster", CLUSTERS, ids=lambda each: each.name)
def test_a_cluster_gives_one_answer_however_it_is_written_down(cluster, tmp_path):
    first = rehearsed(cluster, tmp_path / "first")
    for number, same in enumerate([*[cluster] * (RUNS - 2), cluster.shuffled()]):
        again = rehearsed(same, tmp_path / ("shuffled" if same.is_shuffled else f"again-{number}"))
        assert lines_in(again) == lines_in(first), again.folder
        assert pods_in(again) == pods_in(first), again.folder
    renamed = rehearsed(cluster.renamed(), tmp_path / "renamed")
    assert answer_in(renamed)["verdict"] == answer_in(first)["verdict"]
