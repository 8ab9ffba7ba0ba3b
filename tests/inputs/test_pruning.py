"""A dumped object that the repository has dropped is removed only where its deployer would prune it."""

from dataclasses import replace

import pytest

from kube_rehearsal.documents.document import Document
from kube_rehearsal.documents.places import Place
from kube_rehearsal.inputs.sources.change.applying import upgraded_releases
from kube_rehearsal.inputs.sources.objects import ObjectSet
from kube_rehearsal.inputs.sources.rendering.source_types import HelmSource, Rendering
from kube_rehearsal.model.cluster import Manifest, ReleasedObject
from kube_rehearsal.model.objects import name_of
from kube_rehearsal.snapshot.redaction import redacted
from support import gitops
from support.changes import deployed, dump_file, edited
from support.objects import budget, live, make, workload

FLUX, FLUX_HELM = "kustomize.toolkit.fluxcd.io", "helm.toolkit.fluxcd.io"
BUDGET = budget("web", minAvailable=1)
TRACKING_ID = {"argocd.argoproj.io/tracking-id": "app:policy/PodDisruptionBudget:shop/web-budget"}
OF_HELM = {"meta.helm.sh/release-name": "app", "meta.helm.sh/release-namespace": "shop"}


def document(body):
    return Document(body, "repo.yaml", lambda _path: Place(1))


def by(kind, group, **spec):
    return Rendering(None, (), document(make(kind, "app", api_version=f"{group}/v1", spec=spec)))


def argo(**policy):
    return by("Application", "argoproj.io", syncPolicy=policy)


def flux_labels(tool, name="app"):
    return {f"{tool}/name": name, f"{tool}/namespace": "shop"}


def tracked(body=BUDGET, **metadata):
    return {**body, "metadata": {**body["metadata"], **metadata}}


PRUNING_ARGO, PRUNING_FLUX = argo(automated={"prune": True}), by("Kustomization", FLUX, prune=True)
HELM = Rendering(HelmSource(None, "app", "shop"), ())
OF_ARGO, OF_FLUX = tracked(annotations=TRACKING_ID), tracked(labels=flux_labels(FLUX))


def outcome(dumped, *renderings, stated=()):
    """The names that are left of a snapshot's objects, and the kinds of the questions and warnings."""
    objects = ObjectSet()
    for body in (*map(redacted, live(*dumped)), *stated):
        objects.keep(Manifest(body))
    manifests, remarks = objects.result(renderings)
    return sorted(name_of(it.body) for it in manifests), [
        it.kind for it in remarks if not isinstance(it, str)
    ]


@pytest.mark.parametrize(
    ("body", "rendering"),
    [
        (OF_ARGO, PRUNING_ARGO),
        (tracked(labels={"argocd.argoproj.io/instance": "app"}), PRUNING_ARGO),
        (tracked(labels={"app.kubernetes.io/instance": "shop_app"}), PRUNING_ARGO),
        (OF_FLUX, PRUNING_FLUX),
        (tracked(labels=flux_labels(FLUX_HELM)), by("HelmRelease", FLUX_HELM)),
        (tracked(annotations=OF_HELM), HELM),
    ],
)
def test_a_dropped_object_is_pruned_unless_something_may_still_have_it(body, rendering):
    assert outcome([body], rendering) == ([], [])
    assert outcome([body], rendering, replace(rendering, is_partial=True)) == (["web-budget"], [])
    assert outcome([body], rendering, stated=[BUDGET]) == (["web-budget"], [])
    assert outcome([BUDGET], rendering) == (["web-budget"], [])


@pytest.mark.parametrize(
    ("body", "rendering", "kinds"),
    [
        (OF_ARGO, argo(), ["pruning"]),
        (OF_ARGO, argo(automated={}), ["not-pruned"]),
        (OF_FLUX, by("Kustomization", FLUX, prune=False), ["not-pruned"]),
        (tracked(labels=flux_labels(FLUX, "other")), PRUNING_FLUX, ["not-pruned"]),
        (
            tracked(annotations=TRACKING_ID | {"argocd.argoproj.io/sync-options": "Prune=false"}),
            PRUNING_ARGO,
            [],
        ),
        (tracked(OF_FLUX, annotations={f"{FLUX}/prune": "disabled"}), PRUNING_FLUX, []),
        (tracked(annotations=OF_HELM | {"helm.sh/resource-policy": "keep"}), HELM, []),
        (tracked(annotations=OF_HELM), Rendering(HelmSource(None, "app"), ()), []),
        (tracked(annotations=OF_HELM, labels={"app.kubernetes.io/instance": "app"}), PRUNING_ARGO, []),
        # An operator made these, and copied its resource's labels or annotations.
        (edited(OF_ARGO, "metadata/name", "copy"), PRUNING_ARGO, []),
        (
            tracked(OF_FLUX, ownerReferences=[{"apiVersion": "a.b/v1", "kind": "Q", "name": "q"}]),
            PRUNING_FLUX,
            [],
        ),
        (tracked(OF_FLUX, managedFields=[{"manager": "postgres-operator"}]), PRUNING_FLUX, []),
        (make("PersistentVolumeClaim", "data-db-0", labels=flux_labels(FLUX), spec={}), PRUNING_FLUX, []),
    ],
)
def test_what_the_tool_would_not_prune_stays(body, rendering, kinds):
    assert outcome([body], rendering) == ([name_of(body)], kinds)


def test_the_label_means_nothing_where_argo_cd_tracks_by_annotation():
    labelled = tracked(budget("db", minAvailable=1), labels={"app.kubernetes.io/instance": "app"})
    assert outcome([OF_ARGO, labelled], PRUNING_ARGO) == (["db-budget"], [])


def test_a_pruned_workload_takes_its_pods_along():
    web = deployed(tracked(workload("web", 2), labels=flux_labels(FLUX)), ["n1", "n2"])
    assert outcome([*web, BUDGET], PRUNING_FLUX) == (["web-budget"], [])


def test_a_pruned_helm_release_is_uninstalled():
    release = make("HelmRelease", "web", api_version=f"{FLUX_HELM}/v2", labels=flux_labels(FLUX), spec={})
    assert outcome([release, tracked(labels=flux_labels(FLUX_HELM, "web"))], PRUNING_FLUX) == ([], [])


def test_an_upgraded_release_no_longer_stores_its_old_api_versions():
    stored = [
        ReleasedObject(f"shop/{it}", "policy/v1beta1", BUDGET["kind"], "web") for it in ("other", "app")
    ]
    chart = replace(HELM, documents=[document(BUDGET)])

    def versions(rendering):
        return [each.api_version for each in upgraded_releases(stored, [rendering])]

    assert versions(chart) == ["policy/v1beta1", "policy/v1"]
    assert versions(replace(chart, is_partial=True)) == ["policy/v1beta1"] * 2
    assert versions(replace(chart, deployer=PRUNING_ARGO.deployer)) == ["policy/v1beta1"] * 2


def test_a_pull_request_that_deletes_a_budget_from_an_applications_folder(tmp_path):
    web = workload("web", 2)
    snapshot = dump_file(tmp_path, [*deployed(web, ["n1", "n2"]), OF_ARGO], as_snapshot=True)
    application = edited(gitops.application("app", "shop"), "spec/syncPolicy/automated/prune", True)
    files = {"app.yaml": application, "shop/web.yaml": edited(web, "metadata/namespace", None)}
    read = gitops.read(snapshot, gitops.write(tmp_path / "repository", files))
    assert "1 object replaced, 1 added and 1 removed." in read.notes
    assert "Removed: PodDisruptionBudget shop/web-budget." in read.notes
    assert (read.asked, read.warnings) == ({}, {})
