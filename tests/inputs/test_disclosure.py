"""A supplied value may be written out only if it shaped the rehearsal and is not marked sensitive."""

import json
import os

import pytest

from kube_rehearsal import InputError, Rehearsal, Supplied
from kube_rehearsal.inputs.disclosure import decide_disclosure
from kube_rehearsal.inputs.reader import read_inputs
from kube_rehearsal.inputs.sources.rendering.without_secrets import render_without_secrets
from kube_rehearsal.inputs.values.sensitive import Redactor
from kube_rehearsal.inputs.values.supplied import values_in
from kube_rehearsal.model.cluster import Manifest
from kube_rehearsal.model.result import RehearsalWarning
from kube_rehearsal.model.version import Version
from support import terraform_json
from support.markers import holds
from support.objects import workload
from support.secret_inputs import CHART, GKE, SECRET, terraform, write_all


def decided(folder, files, **supplied):
    write_all(folder, files)
    given = Supplied(version="1.30", **supplied)
    disclosure = decide_disclosure([[folder]], given)
    sorts = {"public": disclosure.public, "unused": disclosure.unused, "withheld": disclosure.withheld(given)}
    return {each.name: sort for sort, values in sorts.items() for each in values}


def test_terraform_variables_are_told_apart_by_what_they_do_and_not_by_their_names(tmp_path):
    variables = {"pw": SECRET, "word": SECRET, "auth_key_pool": "web", "tier": "big", "zone": "eu-west-1b"}
    assert decided(tmp_path, {"main.tf": terraform()}, variables=variables) == {
        "pw": "unused",
        "word": "unused",
        "auth_key_pool": "public",
        "tier": "public",
        "zone": "public",
    }


@pytest.mark.parametrize(
    ("name", "label", "sort"),
    [
        ("word", "var.word", "public"),
        ("pw", "var.pw", "withheld"),
        ("pw", "nonsensitive(var.pw)", "withheld"),
        ("word", "sensitive(var.word)", "withheld"),
        ("word", "module.inner.out", "withheld"),
        ("word", '"${var.word}-${var.pw}"', "public"),
        ("word", 'var.word == "none" ? "open" : "locked"', "withheld"),
    ],
)
def test_a_variable_that_a_node_label_depends_on(tmp_path, name, label, sort):
    files = {
        "main.tf": terraform(label) + 'module "inner" {\n source = "./inner"\n given = var.word\n}',
        "inner/main.tf": 'variable "given" { sensitive = true }\noutput "out" { value = var.given }',
    }
    assert decided(tmp_path, files, variables={name: SECRET}) == {name: sort}


@pytest.mark.parametrize(
    ("text", "sort"), [("{size = 2}", "public"), (f'{{size = 2, login = "{SECRET}"}}', "withheld")]
)
def test_every_part_of_a_value_must_shape_the_rehearsal(tmp_path, text, sort):
    assert decided(tmp_path, {"main.tf": terraform()}, variables={"settings": text}) == {"settings": sort}


def test_placeholders_of_a_template(tmp_path):
    template = """
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
metadata: {name: shop, region: "${REGION}", version: "1.30"}
managedNodeGroups:
  - {name: web, desiredCapacity: "${SIZE}", instanceType: m5.large, preBootstrapCommands: ["login ${WORD}"]}
"""
    variables = {"REGION": "eu-west-1", "SIZE": "2", "WORD": SECRET}
    sorts = decided(tmp_path, {"eks.yaml": template}, variables=variables)
    assert sorts == {"REGION": "public", "SIZE": "public", "WORD": "unused"}


def test_helm_values_of_a_chart_that_hashes_its_password_and_draws_a_label_at_random(tmp_path):
    values = (f"replicas=3,word={SECRET}", "tag=two", "mode=pair", f"again={SECRET}")
    assert decided(tmp_path, CHART, helm_set=values) == {
        "replicas": "public",
        "mode": "public",
        "word": "withheld",
        "again": "withheld",
        "tag": "withheld",
    }


def test_a_helm_value_that_only_a_secret_holds_is_not_needed(tmp_path):
    steady = {name: text.replace("{{ randAlphaNum 8 }}", "") for name, text in CHART.items()}
    assert decided(tmp_path, steady, helm_set=("word=w", f"spare={SECRET}"))["spare"] == "unused"


def test_the_rest_of_a_password_with_a_comma_is_not_taken_for_a_name():
    supplied = Supplied(helm_set=(rf"a=x,{SECRET},list={{1,2}},b=y\,c=z",))
    assert [each.name for each in values_in(supplied)] == ["a", "list", "b"]
    assert SECRET not in repr((supplied, values_in(supplied)))


def test_a_pipe_is_left_for_the_rehearsal_to_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "values")
    sorts = decided(tmp_path, {"main.tf": terraform()}, variables={"tier": "big"}, variable_files=(pipe,))
    assert sorts == {"tier": "withheld"}


def test_a_rendered_copy_keeps_its_workloads_and_images_but_no_withheld_value(tmp_path):
    write_all(tmp_path, CHART)
    supplied = Supplied(helm_set=(f"word={SECRET}", "tag=two"))
    documents = render_without_secrets(tmp_path / "chart", supplied, values_in(supplied), Version(30))
    text = json.dumps([each.value for each in documents])
    assert not holds(text.encode(), SECRET)
    assert all(each in text for each in ("seed:two", "db://shop:left-out@db", '"replicas": 1'))


def test_nor_one_that_is_rendered_as_a_number_or_as_a_key(tmp_path):
    resource = "{apiVersion: a.example/v1, kind: Safe, metadata: {name: a}, spec: {pin: PIN, KEY: 7}}"
    template = resource.replace("PIN", "{{ .Values.pin }} ").replace("KEY", "{{ .Values.word }}")
    write_all(
        tmp_path, {"Chart.yaml": "apiVersion: v2\nname: a\nversion: 1.0.0", "templates/a.yaml": template}
    )
    supplied = Supplied(helm_set=("pin=482913", f"word={SECRET}"))
    [document] = render_without_secrets(tmp_path, supplied, values_in(supplied), Version(30))
    assert document.value["spec"] == {"pin": "left-out", "left-out": 7}


def test_a_sensitive_label_is_rehearsed_as_it_is_and_hidden_unless_a_workload_names_it(tmp_path):
    marked = terraform_json.group(labels={"team": SECRET}) | {"sensitive_values": {"labels": True}}
    state = terraform_json.state(terraform_json.cluster("1.30", marked))
    write_all(tmp_path, {"state.json": json.dumps(state)})
    definition = read_inputs([tmp_path]).definition
    assert definition.groups[0].labels["team"] == SECRET
    warning = RehearsalWarning("node-label", f"It has team={SECRET}.")
    assert Redactor().including(definition, []).redacted([warning]) == [
        RehearsalWarning("node-label", "It has team=(sensitive 1).")
    ]
    selecting = Manifest(workload("web", nodeSelector={"team": SECRET}))
    assert Redactor().including(definition, [selecting]).redacted(warning) == warning


def test_an_error_does_not_quote_a_sensitive_value(tmp_path):
    write_all(tmp_path, {"main.tf": GKE})
    with pytest.raises(InputError, match=r"cannot have the zone '\(sensitive 1\)'") as refusal:
        Rehearsal(tmp_path, supplied=Supplied(variables={"pw": f"{SECRET}!"}))
    assert SECRET not in refusal.value.cause
