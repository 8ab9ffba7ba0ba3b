"""The move, the model of the controller, and the steps' claims, on two real API servers."""

from contextlib import contextmanager

import psutil
import pytest
from cluster_api import claims

from kube_rehearsal import InputError, Rehearsal, UpgradeRefusedError
from kube_rehearsal.plugin.suite import built_in
from kube_rehearsal.procedures.cluster_api import objects
from kube_rehearsal.procedures.cluster_api.store import pause
from support.claims import check

pytestmark = pytest.mark.cluster

CLUSTER = built_in("clusters") / "talos-openstack.yaml"


@contextmanager
def bootstrapped(*fixtures, **settings):
    files = [built_in("fixtures") / f"{name}.yaml" for name in fixtures]
    with Rehearsal(CLUSTER, *files, version="1.30") as rehearsal:
        for name, value in settings.items():
            rehearsal.configure(name.replace("_", "-"), value)
        rehearsal.cluster_api().bootstrap()
        yield rehearsal, rehearsal.cluster_api()


def servers():
    children = psutil.Process().children()
    return {each for each in children if each.name() in ("etcd", "kube-apiserver")}


def node_names(rehearsal):
    return {node.name for node in rehearsal.nodes()}


def status_of(cluster_api, deployment):
    wanted = ("MachineDeployment", deployment)
    [status] = [each.status for each in cluster_api.objects() if (each.kind, each.name) == wanted]
    return status["replicas"], status["updatedReplicas"]


def test_the_pivot():
    with bootstrapped("web") as (rehearsal, cluster_api):
        source, target, running = cluster_api._bootstrap, cluster_api._own, servers()
        old_uids = {each["metadata"]["uid"] for each in source.everything()}
        assert (len(old_uids), target.everything()) == (18, [])
        for claim in claims.BEFORE_THE_MOVE:
            check(rehearsal, *claim)
        moved = target.everything()
        new_uids = {each["metadata"]["uid"] for each in moved}
        owners = [owner["uid"] for each in moved for owner in each["metadata"].get("ownerReferences", [])]
        assert (source.everything(), len(new_uids - old_uids), len(owners)) == ([], 18, 17)
        assert new_uids >= set(owners)

        cluster_api.delete_bootstrap()
        assert sorted(each.name() for each in running if each.is_running()).count("etcd") == 3
        assert len(running - servers()) == 2
        for claim in claims.AFTER_THE_PIVOT:
            check(rehearsal, *claim)
        result = rehearsal.result()
        assert (result.verdict, result.upgrade["provider"]) == ("safe", "capi")
        assert any("the controller that acted on them is a model" in each for each in result.not_rehearsed)
        with pytest.raises(UpgradeRefusedError, match="skip a minor"):
            cluster_api.patch_control_plane("1.32")
        with pytest.raises(InputError, match='no MachineDeployment "gpus"'):
            cluster_api.scale("gpus", 1)
        with pytest.raises(InputError, match="not -1"):
            cluster_api.scale("gpu", -1)
        with pytest.raises(InputError, match="no extended resource"):
            cluster_api.patch_template("workers", without=["nvidia.com/gpu"])

        target.patch(target.get(objects.MACHINE_TEMPLATE, "gpu"), {"template": {"spec": {"sshKeyName": "x"}}})
        check(rehearsal, "no Cluster API object was lost", "^OpenStackMachineTemplate gpu has changed$")
        rehearsal.drain_group("gpu", delete=True)
        with pytest.raises(UpgradeRefusedError, match="other than by a patch"):
            cluster_api.scale("workers", 3)


def test_a_machine_that_the_move_loses_or_changes_is_made_anew(monkeypatch):
    with bootstrapped("web") as (rehearsal, cluster_api):
        target = cluster_api._own
        create = target.create

        def create_badly(body):
            created, name = create(body), body["metadata"]["name"]
            if name in ("workers-2", "talos-openstack-member-2-nova"):
                target.delete(created)
            elif name == "gpu-1":
                target.patch(created, {"version": "v1.29.4"})
            return created

        monkeypatch.setattr(target, "create", create_badly)
        cluster_api.move()
        for claim in claims.AFTER_A_FAULTY_MOVE:
            check(rehearsal, *claim)
        # The server of a lost Machine runs on, unmanaged.
        assert node_names(rehearsal) == {"workers-1", "workers-2", "workers-3", "gpu-2", "gpu-3"}
        assert [name.split()[1] for name in rehearsal.control_plane()] == ["1", "3", "4"]
        check(rehearsal, 'the MachineDeployment "workers" has 2 ready machines on 1.30')


def test_a_paused_cluster_is_left_alone_and_a_rollout_follows_its_resource():
    with bootstrapped("web", "trainer", drain_timeout="10m") as (rehearsal, cluster_api):
        store, before = cluster_api._bootstrap, node_names(rehearsal)
        pause(store, paused=True)
        cluster_api.scale("workers", 3)
        assert node_names(rehearsal) == before

        pause(store, paused=False)
        gpu = store.get(objects.DEPLOYMENT, "gpu")
        assert gpu["spec"]["template"]["spec"]["nodeDrainTimeout"] == "600s"
        store.patch(gpu, {"strategy": {"rollingUpdate": {"maxSurge": "100%"}}})
        cluster_api.patch_template("gpu", without=["nvidia.com/gpu"])
        result = rehearsal.result()
        assert node_names(rehearsal) == {"workers-1", "workers-2", "workers-3", "gpu-3", "gpu-4"}
        assert result.extra_nodes == 2
        assert [(each.ending, round(each.after_seconds)) for each in result.holds] == [("terminated", 600)]
        assert [(each.group, each.settings["max-surge"]) for each in result.groups] == [("gpu", "100%")]
        assert all("nvidia.com/gpu" in each.cause for each in result.findings if each.effect == "stranded")


def test_a_stalled_rollout_is_mended_by_a_template_with_gpus():
    with bootstrapped("trainer") as (rehearsal, cluster_api):
        cluster_api.patch_template("gpu", without=["nvidia.com/gpu"])
        assert (rehearsal.operation(), status_of(cluster_api, "gpu")) == ("stalled", (3, 2))
        cluster_api.patch_template("gpu")
        assert (rehearsal.operation(), status_of(cluster_api, "gpu")) == ("done", (2, 2))
        assert rehearsal.workload("trainer").ready_now == 2


def test_an_interrupt_ends_the_bootstrap_cluster_too():
    others, running = servers(), set()

    def interrupted():
        with bootstrapped():
            running.update(servers() - others)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert (len(running), [each for each in running if each.is_running()]) == (8, [])


def test_only_a_cluster_of_cluster_api_can_be_described():
    with Rehearsal(built_in("clusters") / "one-member.yaml", version="1.30") as rehearsal:
        with pytest.raises(InputError, match="start a bootstrap cluster first"):
            rehearsal.cluster_api().move()
        with pytest.raises(InputError, match='workers is not "capi"'):
            rehearsal.cluster_api().bootstrap()
