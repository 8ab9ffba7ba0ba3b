import re

import pytest
from snapshot.planted import helm_secret, leaks

from kube_rehearsal.inputs.prepare.selection import converted
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.errors import InputError
from support.objects import budget, make, workload, write

CURRENT = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: new}}"


def from_version(api_version, body):
    return converted(Manifest(body | {"apiVersion": api_version})).body


def revision(number, status, **options):
    secret = helm_secret(status=status, **options)
    secret["metadata"]["name"] = f"sh.helm.release.v1.shop.v{number}"
    return secret


def test_an_old_deployment_gets_its_selector_and_its_rollout():
    old = workload("web")
    del old["spec"]["selector"]
    new = from_version("extensions/v1beta1", old)
    assert (new["apiVersion"], new["spec"]["selector"]) == ("apps/v1", {"matchLabels": {"app": "web"}})
    assert new["spec"]["strategy"] == {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}}
    assert "selector" not in old["spec"]


@pytest.mark.parametrize("selector", [{}, {"matchLabels": {}}])
def test_an_old_budgets_empty_selector_still_selects_nothing(selector):
    empty = make("PodDisruptionBudget", "all", spec={"selector": selector, "minAvailable": 1})
    assert from_version("policy/v1beta1", empty)["spec"] == {"minAvailable": 1}
    assert from_version("policy/v1", empty) == empty
    assert from_version("policy/v1beta1", budget("web")) == budget("web")


def test_old_webhooks_keep_their_defaults_and_get_names_of_their_own():
    hooks = [{"name": "a.example.org"}, {"name": "a.example.org", "failurePolicy": "Fail"}]
    old = make("ValidatingWebhookConfiguration", "gate", webhooks=hooks)
    new = from_version("admissionregistration.k8s.io/v1beta1", old)["webhooks"]
    assert [(each["name"], each["failurePolicy"], each["matchPolicy"]) for each in new] == [
        ("a.example.org", "Ignore", "Exact"),
        ("2.a.example.org", "Fail", "Exact"),
    ]


@pytest.mark.parametrize(
    ("statuses", "names"),
    [
        (("superseded", "deployed"), {"new"}),
        (("deployed", "failed"), {"old-budget", "login"}),
        (("failed", "failed"), {"new"}),
        (("superseded", "uninstalled"), set()),
    ],
)
def test_of_a_dumped_release_only_the_current_revisions_names_are_kept(tmp_path, statuses, names):
    objects = [revision(10, statuses[1], manifest=CURRENT), revision(9, statuses[0]), workload("web")]
    inputs = read_inputs([write(tmp_path / "dump.json", objects)])
    assert {each.name for each in inputs.released} == names
    assert all(each.source.line for each in inputs.released)
    assert [each.kind for each in inputs.manifests] == ["Deployment"]
    assert leaks(repr(inputs)) == []


def test_a_redacted_release_is_listed_and_a_nameless_one_refused(tmp_path):
    redacted = helm_secret() | {"data": {"release": "REDACTED"}}
    inputs = read_inputs([write(tmp_path / "dump.json", [redacted, workload("web")])])
    [note] = inputs.notes
    assert re.search(r"releases shop/shop \(.*dump\.json:\d+\), whose data is missing, redacted", note)
    with pytest.raises(InputError, match=r"dump\.json:\d+: .*name"):
        read_inputs([write(tmp_path / "dump.json", [redacted | {"metadata": {"namespace": "shop"}}])])


@pytest.mark.parametrize("quirk", ["a: &x 1\nb: &x 2", 'a: "it\\\'s"'])
def test_a_release_is_read_where_only_helms_parser_takes_its_text(tmp_path, quirk):
    odd = f"apiVersion: batch/v1beta1\nkind: CronJob\nmetadata:\n  namespace: a\n  name: 'odd'\n{quirk}"
    secret = revision(1, "deployed", manifest=f"---\n# Source: a.yaml\n{odd}\n---\n{CURRENT}")
    released = read_inputs([write(tmp_path / "dump.json", [secret, workload("web")])]).released
    assert [(each.api_version, each.name) for each in released] == [
        ("batch/v1beta1", "odd"),
        ("policy/v1", "new"),
    ]
