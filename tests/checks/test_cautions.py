from kube_rehearsal.model.events import Budget, EndpointsChanged, Probed
from kube_rehearsal.model.result import ApiSummary
from support.histories import warnings


def test_a_deep_drop_without_a_budget(script):
    web = script.workload("web", "n1", "n1", "n2", desired=4)
    script.survey(web)
    script.begin()
    script.move(web, 0, 1)
    assert script.result().verdict == "safe"
    assert warnings(script.result()) == {
        "not-ready-before": "It has only 3 of 4 replicas ready to begin with.",
        "lost-over-half": "It drops to 1 of 3 ready pods.",
        "no-budget": "It has no PodDisruptionBudget, and stays up only if its pods start as fast as "
        "modelled.",
    }


def test_losing_exactly_half_under_a_budget_is_no_warning(script):
    web = script.workload("web", "n1", "n2")
    script.survey(web, budgets=(Budget("guard", "minAvailable: 1", "app=web"),))
    script.begin()
    script.move(web, 0)
    assert warnings(script.result()) == {}


def test_jobs_daemons_and_idle_budgets(script):
    job, agent = script.workload("batch", "n1", kind="Job"), script.workload("agent", "n1", kind="DaemonSet")
    script.survey(agent, idle_budgets=(Budget("guard", "minAvailable: 1", "app=gone"),))
    script.begin()
    script.move(job, 0)
    script.start(agent, 1, "", ready=False)
    assert warnings(script.result()) == {
        "job-interrupted": "The Job loses its work in progress on n1.",
        "daemon-missing": "The DaemonSet ends without a pod on some nodes.",
        "idle-budget": "PodDisruptionBudget shop/guard protects nothing: no pod has app=gone.",
    }


def test_a_service_that_empties_is_a_warning_unless_its_workload_does_too(script):
    db = script.workload("db", "n1", "n2")
    script.survey(db, services=("shop/primary",))
    script.add(EndpointsChanged, "shop/primary", 1)
    script.begin()
    script.add(EndpointsChanged, "shop/primary", 0)
    assert warnings(script.result()) == {
        "no-endpoints": "Service shop/primary loses its last endpoint, although its workload stays up."
    }
    script.scale(db, 0)
    script.delete(db, 0)
    script.delete(db, 1)
    assert warnings(script.result()) == {}


def test_files_on_the_old_node(script):
    web = script.workload("web", "n1", "n2", scratch=("emptyDir tmp", "hostPath /data"))
    script.begin()
    script.move(web, 0)
    assert warnings(script.result()) == {
        "empty-dir": "The emptyDir volumes of shop/web are discarded.",
        "host-path": "What it wrote to hostPath /data is left behind on its old node.",
    }
    script.node("n1", gone=True)
    assert "is destroyed with its old node" in warnings(script.result())["host-path"]


def test_failed_probes(script):
    script.workload("web", "n1")
    script.add(Probed, False, "starting")
    script.begin()
    for error in ("", "refused", "refused", ""):
        script.add(Probed, False, error)
        script.wait(15)
    assert warnings(script.result()) == {}
    result = script.result(api_judged=True)
    assert (result.verdict, result.api) == ("safe", ApiSummary(True, 4, 2, 30, {"refused": 2}))
    assert warnings(result) == {
        "api-down": "2 of 4 requests to the API server failed over 30 s, although a member was up."
    }
