import pytest

from kube_rehearsal.model.events import EndpointsChanged, PendingReason, Refusal, WebhookRegistered
from kube_rehearsal.model.known_images import ImageFacts

REFUSAL = "webhook inject.example of Configuration mesh has failurePolicy Fail"
BUDGET = "a PodDisruptionBudget with maxUnavailable: 1"


def register(script, name, ready):
    script.add(WebhookRegistered, "inject.example", f"Configuration {name}", f"shop/{name}")
    script.add(EndpointsChanged, f"shop/{name}", ready)


def fix_for_web(script):
    [finding] = [each for each in script.result().findings if each.workload == "shop/web"]
    return finding.fix


def strand_web(script, web):
    script.evict(web, 0)
    script.hinder(web, PendingReason.WEBHOOK, REFUSAL)
    return fix_for_web(script)


def test_a_webhook_that_never_had_pods_was_left_behind_even_beside_a_healthy_namesake(script):
    web = script.workload("web", "n1", "n2")
    register(script, "new", 2)
    register(script, "old", 0)
    register(script, "newer", 1)
    script.begin()
    assert strand_web(script, web) == (
        "Service shop/old had no pods even before the upgrade. If the webhook was left behind, delete "
        "Configuration old; otherwise bring its server back."
    )


def test_a_server_that_was_down_before_needs_no_more_replicas(script):
    web = script.workload("web", "n1", "n2")
    script.survey(script.workload("mesh", "n3", ready=False), services=("shop/mesh",))
    register(script, "mesh", 0)
    script.begin()
    assert strand_web(script, web).startswith("Get shop/mesh ready first")


def server_goes_down(script, nodes, image):
    web, mesh = script.workload("web", "n1", "n2"), script.workload("mesh", *nodes)
    script.survey(mesh, services=("shop/mesh",), image=image)
    register(script, "mesh", len(nodes))
    script.begin()
    script.evict(mesh, *range(len(nodes)))
    script.add(EndpointsChanged, "shop/mesh", 0)
    return web, mesh


@pytest.mark.parametrize(
    ("nodes", "may_run_twice", "fix"),
    [
        (["n1"], True, f"Run shop/mesh, which serves the webhook, on 2 replicas under {BUDGET}."),
        (["n1", "n1"], True, f"Put shop/mesh, which serves the webhook, under {BUDGET}."),
        (
            ["n1"],
            False,
            "Keep shop/mesh, which serves the webhook, ready for as long as other pods have to move.",
        ),
    ],
)
def test_a_server_that_went_down_is_given_what_it_lacks(script, nodes, may_run_twice, fix):
    web, _ = server_goes_down(script, nodes, ImageFacts(may_run_twice=may_run_twice))
    assert strand_web(script, web) == fix


def test_an_exemption_is_advised_where_the_webhook_refuses_its_own_server(script):
    web, mesh = server_goes_down(script, ["n1"], ImageFacts())
    script.hinder(mesh, PendingReason.WEBHOOK, REFUSAL)
    assert " Exempt the namespace shop with a namespaceSelector" in strand_web(script, web)


def test_a_webhook_for_evictions_can_be_left_behind_too(script):
    web = script.workload("web", "n1", "n2")
    register(script, "old", 0)
    script.begin()
    script.block(
        web, 0, Refusal.OTHER, detail='Internal error occurred: failed calling webhook "inject.example"'
    )
    assert "delete Configuration old" in fix_for_web(script)
