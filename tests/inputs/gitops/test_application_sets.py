"""The Applications of ApplicationSets. Go templates are evaluated by the real helm."""

import pytest
import yaml

from kube_rehearsal.documents.document import parse_documents
from kube_rehearsal.inputs.gitops.application_sets import applications_of
from kube_rehearsal.inputs.sources.rendering.sandbox import RenderSandbox
from kube_rehearsal.inputs.sources.rendering.source_types import (
    NotRenderedError,
    RenderSettings,
    RepositoryError,
)
from kube_rehearsal.model.errors import InputError

GO = {"goTemplate": True}
STRICT = GO | {"goTemplateOptions": ["missingkey=error"]}
FILES = {
    "apps/Web_1/a.yaml": "",
    "apps/db/a.yaml": "",
    "apps/db/deep/a.yaml": "",
    "apps/.hidden/a.yaml": "",
    "envs/dev/config.json": '{"cluster": {"name": "d", "size": 1000000, "zones": ["a"], "spot": true}}',
    "envs/eu/prod/config.json": '[{"cluster": {"name": "p"}, "apps": [{"app": "x"}, {"app": "y"}]}]',
}


def listed(*elements, **more):
    return {"list": {"elements": list(elements), **more}}


def git(kind, *paths, **more):
    items = [{"path": each.lstrip("!"), "exclude": each.startswith("!")} for each in paths]
    return {"git": {"repoURL": "https://git.example/repo", "revision": "main", kind: items, **more}}


def matrix(*generators):
    return {"matrix": {"generators": list(generators)}}


@pytest.fixture
def repository(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "repo" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "repo" / name).write_text(text)
    return tmp_path / "repo"


@pytest.fixture
def generate(repository):
    def checkout(url, revision):
        if (url, revision) != ("https://git.example/repo", "main"):
            raise NotRenderedError("it is in another repository")
        return repository

    def generate(name, *generators, **spec):
        template = {"metadata": {"name": name, "namespace": "other"}, "spec": {"project": "shop"}}
        value = {"metadata": {"namespace": "argocd"}, "spec": {"template": template, **spec}}
        value["spec"]["generators"] = list(generators)
        [document] = parse_documents(yaml.safe_dump(value, sort_keys=False), "set.yaml")
        return applications_of(document, checkout, RenderSettings())

    return generate


def names(result):
    assert result[1] == []
    return [each.value["metadata"]["name"] for each in result[0]]


@pytest.mark.parametrize(
    ("name", "generator", "spec", "expected"),
    [
        ("{{ a }}-{{values.b}}-{{c}}", listed({"a": "1", "values": {"b": "2"}}), {}, ["1-2-{{c}}"]),
        ("{{a}}", listed({"a": "1"}, elementsYaml="- a: x"), {}, ["1", "x"]),
        (
            "{{path}} {{path[0]}} {{path.basenameNormalized}}",
            git("directories", "apps/*"),
            {},
            ["apps/Web_1 apps web-1", "apps/db apps db"],
        ),
        (
            "{{.p.path.path}} {{index .p.path.segments 0}} {{.values.v}}",
            git("directories", "apps/**", "!*/W*", pathParamPrefix="p", values={"v": "{{.p.path.basename}}"}),
            STRICT,
            ["apps/db apps db"],
        ),
        (
            "{{cluster.size}} {{cluster.zones.0}} {{cluster.spot}} {{path.filename}} {{values.v}}",
            git("files", "envs/**/config.json", "!envs/eu", values={"v": "{{path.basename}}"}),
            {},
            ["1e+06 a true config.json dev"],
        ),
        ("{{.cluster.name}}", git("files", "envs/*/config.json"), GO, ["d", "p"]),
        (
            "{{.cluster.name}}-{{.app}}",
            matrix(git("files", "envs/eu/*.json"), listed(elementsYaml="{{ .apps | toJson }}")),
            STRICT,
            ["p-x", "p-y"],
        ),
        (
            "{{.values.first}}-{{.values.own}}",
            matrix(
                listed({"env": "dev"}),
                git("files", "envs/{{.env}}/*", values={"first": "{{.env}}", "own": "{{.cluster.name}}"}),
            ),
            GO,
            ["dev-d"],
        ),
        ("{{e}}-{{cluster.name}}", matrix(listed({"e": "eu"}), git("files", "envs/{{e}}/*")), {}, ["eu-p"]),
        ("{{.a.x}}{{.a.y}}", matrix(listed({"a": {"x": 1}}), listed({"a": {"x": 2, "y": 3}})), GO, ["13"]),
        ("{{a}}", listed({"a": "1"}, {"a": "2"}) | {"selector": {"matchLabels": {"a": "2"}}}, {}, ["2"]),
        ("{{a}}", listed({"a": "1"}, template={"metadata": {"name": "own-{{a}}"}}), {}, ["own-1"]),
        (
            "{{k}}{{v}}",
            {
                "merge": {
                    "mergeKeys": ["k"],
                    "generators": [
                        listed({"k": "a", "v": "1"}, {"k": "b", "v": "1"}),
                        listed({"k": "b", "v": "2"}, {"k": "c", "v": "2"}),
                    ],
                }
            },
            {},
            ["a1", "b2"],
        ),
    ],
)
def test_generators(generate, name, generator, spec, expected):
    assert names(generate(name, generator, **spec)) == expected


def test_go_templates_give_what_argo_cd_gives(generate):
    element = {"b": "Feat/a_really+long.name", "n": 3, "off": False, "m": {"k": "v"}, "l": [{"x": 1}]}
    expected = {
        "{{ .b | normalize }}": "feat-a-really-long.name",
        "{{ slugify .b | upper }}": "FEAT-A-REALLY-LONG-NAME",
        "{{ .b | slugify 15 }} {{ (slugify 15 false .b) }}": "feat-a-really feat-a-really-l",
        "{{ .missing }} {{ .missing.deeper }}": "<no value> <no value>",
        '{{ default "d" .missing.deeper }} {{ .off }} {{ add .n 1 }} {{ 1.5 }}': "d false 4 1.5",
        "{{- range $i, $e := .l }}{{ $e.x }}{{ .x }}{{ $.m.k }}{{ end -}} {{/* .a }} */}}": "11v",
        '{{ (fromYaml "a: {b: c}").a.b }} {{ fromJson "[1]" }} {{ "- 2" | fromYamlArray }}': "c [1] [2]",
        '{{ (split "/" .b)._0 }} {{ ".n }} normalize" }} {{ toYaml .m }}': "Feat .n }} normalize k: v",
    }
    assert names(generate("|".join(expected), listed(element), **GO)) == ["|".join(expected.values())]


def test_an_application_is_whole_and_leads_to_the_template(generate):
    patch = "{{ if .auto }}spec: {project: other, syncPolicy: {automated: {}}}{{ end }}"
    elements = listed({"a": "x", "auto": True}, {"a": "y", "auto": False})
    (patched, plain), _ = generate("{{.a}}", elements, templatePatch=patch, **STRICT)
    finalizers = ["resources-finalizer.argocd.argoproj.io"]
    assert patched.value == {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": "x", "namespace": "argocd", "finalizers": finalizers},
        "spec": {"project": "shop", "syncPolicy": {"automated": {}}},
    }
    assert plain.value["spec"] == {"project": "shop"}
    assert str(plain.source(("spec", "project"))) == "set.yaml:9"


def test_other_generators_are_named_and_the_rest_is_generated(generate):
    elsewhere = git("files", "*", repoURL="https://git.example/other")
    others = matrix(listed({"b": "1"}), {"pullRequest": {}}), {"clusters": {}}, elsewhere
    applications, errors = generate("{{a}}", *others, listed({"a": "x"}))
    assert len(applications) == 1
    assert [each.cause.split()[1] for each in errors] == ["pullRequest", "clusters", "is"]
    assert "argocd appset generate" in errors[0].answer


@pytest.mark.parametrize("name", ["{{ fail .a }}", "{{ randAlpha 3 }}", "{{ fromYaml .a }}", "{{ .a.b }}"])
def test_a_template_that_cannot_be_evaluated_is_returned_without_values(generate, name):
    applications, [error] = generate(name, listed({"a": "hunter2"}), **GO)
    assert applications == []
    assert str(error).startswith("set.yaml:6: spec.template.metadata.name ")
    assert "hunter2" not in str(error)


@pytest.mark.parametrize(
    ("name", "generator", "spec", "message"),
    [
        ("{{.b}}", listed({"a": "x"}), STRICT, "set.yaml:6: .*name reads the key b,"),
        ("{{ if .b }}{{ end }}x", listed({"a": "x"}), STRICT, "reads the key b,"),
        ("{{a}}", listed({"a": "x"}), GO, "calls the unknown function a"),
        ("{{ .a ", listed({"a": "x"}), GO, "is not a valid Go template"),
        ('{{ tpl "" . }}', listed({"a": "x"}), GO, "calls tpl, which Argo CD lacks"),
        ("same", listed({"a": "x"}, {"a": "y"}), {}, "two Applications the name same"),
        ("x", listed({"a": 1}), {}, r"elements\[0\].a must be text"),
        ("x", listed("a"), {}, r"elements\[0\] must be a mapping"),
        ("x", listed(elementsYaml="a: b"), {}, "must hold a list of mappings"),
        ("x", {}, {}, "names no generator"),
        ("x", git("files"), {}, "needs directories or files"),
        ("x", matrix(listed()), {}, "exactly two"),
        ("x", matrix(listed({"a": "1"}), listed({"a": "2"})), {}, "different values for a"),
        ("x", matrix(listed(), matrix(listed(), matrix())), {}, "nested too deeply"),
        ("x", listed({"a": "1"}), {"templatePatch": "spec: 3"}, "templatePatch does not give"),
    ],
)
def test_malformed_sets(generate, name, generator, spec, message):
    with pytest.raises(InputError, match=message):
        generate(name, generator, **spec)


def test_too_many_are_refused_before_helm_runs(generate, repository, monkeypatch):
    monkeypatch.delattr(RenderSandbox, "render")
    hundred = listed(*({"a": f"{{{{ {number} }}}}"} for number in range(100)))
    for number in range(2001):
        (repository / "apps" / str(number)).mkdir()
        (repository / "apps" / str(number) / "a.yaml").touch()
    for generator in matrix(hundred, hundred), git("directories", "apps/*", values={"a": "{{.path.path}}"}):
        with pytest.raises(RepositoryError, match="limit of 2,000 Applications"):
            generate("{{.a}}", generator, **GO)


@pytest.mark.parametrize("kind", ["files", "directories"])
@pytest.mark.parametrize("path", ["../*", "/apps/*", "apps/../../*", "out*"])
def test_a_path_that_leaves_the_repository_is_refused(generate, repository, kind, path):
    (repository / "out").symlink_to(repository.parent)
    with pytest.raises(RepositoryError, match="outside the repository"):
        generate("x", git(kind, path))
