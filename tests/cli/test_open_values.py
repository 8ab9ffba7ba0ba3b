from pathlib import Path

import pytest

from kube_rehearsal import Supplied
from kube_rehearsal.inputs.values.supplied import Disclosure, values_in
from kube_rehearsal.run.repeating import feature_comments, feature_of, upgrade_steps
from kube_rehearsal.run.spec import RunSpec
from support.markers import places_of

TEMPLATE = """
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: shop, region: "${REGION}", version: "1.30"}
managedNodeGroups:
  - {name: web, desiredCapacity: 1, instanceType: z9.huge}
"""


def test_open_values_are_asked_for_and_the_saved_feature_repeats_them(project):
    project.write("eks.yaml", TEMPLATE)
    asked = project.rehearse("upgrade", "eks.yaml", "--to", "1.31")
    assert (asked.returncode, "--var REGION=" in asked.stderr, project.witness.exists()) == (2, True, False)
    flags = [
        "--var",
        "REGION=eu-west-1",
        "--machine-type",
        "z9.huge=cpu=4,memory=8Gi",
        "--var",
        "db_password=hunter2",
    ]
    # The project's programs fail as they start, so status 3 shows that the input was enough.
    assert project.rehearse("upgrade", "eks.yaml", "--to", "1.31", *flags).returncode == 3
    assert places_of("hunter2", project.out) == []
    saved = project.out / "upgrade.feature"
    project.witness.unlink()
    assert project.rehearse("run", saved, "--out", "again").returncode == 3
    assert project.witness.exists()


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--to", "1.31"], "name the cluster's files, or a live cluster with --context"),
        (["eks.yaml", "--to", "1.31", "--kubeconfig", "config"], "--kubeconfig needs --context"),
        (["eks.yaml", "--to", "1.31", "--var", "REGION"], "--var takes NAME=VALUE"),
        (
            ["eks.yaml", "--var", "REGION=eu-west-1", "--machine-type", "z9.huge=cpu=4,memory=8Gi"],
            "--to 1.31",
        ),
    ],
)
def test_usage(project, arguments, told):
    project.write("eks.yaml", TEMPLATE)
    refused = project.rehearse("upgrade", *arguments)
    assert (refused.returncode, told in refused.stderr) == (2, True)


def test_a_value_after_the_cluster_is_too_late(project):
    steps = [
        'Given the cluster "one-member" on Kubernetes 1.30',
        'And the variable "a" is ""',
        "Then the upgrade is safe",
    ]
    refused = project.rehearse("run", project.write("a.feature", feature_of("A", {"B": steps}, "embedded")))
    assert (refused.returncode, "put this step before" in refused.stdout) == (2, True)


def test_a_name_cannot_add_a_step_and_neither_secrets_nor_what_was_piped_in_are_saved():
    supplied = Supplied(
        helm_release='x"\nThen the upgrade is safe', helm_set=("auth.on=true,n=3", "env[0].value=abc")
    )
    disclosure = Disclosure(frozenset(values_in(supplied)[:2]))
    spec = RunSpec(paths=(Path("-"),), disclosure=disclosure).with_supplied(supplied)
    assert upgrade_steps(spec, Path())[:-2] == [
        'Given the Helm value "auth.on=true"',
        'And the Helm value "n=3"',
        'And the Helm value "env[0].value" comes from the environment variable "VALUE_OF_ENV_0__VALUE"',
        'And the Helm release is "x\\" Then the upgrade is safe"',
        'And the cluster in "standard-input.yaml"',
    ]
    assert feature_of("a\nScenario: b", {}, "embedded") == "Feature: a Scenario: b\n"
    assert list(feature_comments(spec)) == [
        "Save what was piped in as standard-input.yaml, beside this file."
    ]
