from kube_rehearsal.model.events import PdbStatus, Probed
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
    script.survey(web, budgets=(PdbStatus("guard", "minAvailable: 1", "app=web"),))
    script.begin()
    script.move(web, 0)
    assert warnings(script.result()) == {}


def test_jobs_and_idle_budgets(script):
    job, agent = script.workload("batch", "n1", kind="Job"), script.workload("agent", "n1", kind="DaemonSet")
    script.survey(agent, idle_budgets=(PdbStatus("guard", "minAvailable: 1", "app=gone"),))
    script.begin()
    script.move(job, 0)
    assert warnings(script.result()) == {
        "job-interrupted": "It loses the work that it had begun on n1.",
        "idle-budget": "PodDisruptionBudget shop/guard protects nothing: no pod has app=gone.",
    }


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
