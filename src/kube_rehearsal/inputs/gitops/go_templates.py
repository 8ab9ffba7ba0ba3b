"""Has the real Helm evaluate the Go templates of an ApplicationSet.

Helm and Argo CD share Go's templates and Sprig, but differ in a few functions and in what a missing key
gives. So each template is rewritten to look fields up, and to call those functions, through `_HELPERS`.
"""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from kube_rehearsal.inputs.sources.rendering.sandbox import open_sandbox
from kube_rehearsal.inputs.sources.rendering.source_types import RenderSettings
from kube_rehearsal.model.errors import InputError, Source

_QUOTED = r""""(?:[^"\\]|\\.)*"|`[^`]*`|'(?:[^'\\]|\\.)*'|/\*.*?\*/"""
_ACTION = re.compile(rf"""(\{{\{{(?:-\s)?)((?:{_QUOTED}|/(?!\*)|[^"`'/])*?)((?:\s-)?\}}\}}|\Z)""", re.DOTALL)
_TOKEN = re.compile(rf"{_QUOTED}|\.?\d[\w.]*|(?:\$\w*)?(?:\.\w+)+|\$?\w+|.", re.DOTALL)
_FIELDS = re.compile(r"(\$\w*)?((?:\.[^\W\d]\w*)+)")
_BRANCHES = frozenset({"if", "with", "range", "and", "or"})
# Helm has these functions and Argo CD lacks them.
_HELM_ONLY = re.compile(
    r"include|tpl|required|lookup|getHostByName|(to|from|mustTo)Toml|toYamlPretty|mustToYaml|fromJsonArray"
)
# These give another result each time, or would reach into other templates of the chart.
_UNSUPPORTED = re.compile(
    r"rand[A-Z]\w*|gen[A-Z]\w*|uuidv4|shuffle|now|ago|bcrypt|htpasswd|encryptAES|define|template|block"
)
# What a function's name is replaced with, and what is put after its arguments.
_REPLACED = {
    "normalize": ('include "normalize"', ""),
    "slugify": ("list", ' | include "slugify"'),
    "fail": ('include "fail"', ""),
    "fromJson": ("mustFromJson", ""),
    "fromYaml": ('include "yamlMapping"', " | fromYaml"),
    "fromYamlArray": ('include "yamlList"', " | fromYamlArray"),
}
# A named template can only return text, so "field" leaves the value that it finds in the mapping it is given.
# The `values` of a git generator are typed as text in Argo CD, so that their zero value is not known here.
# To fail, they include a template that does not exist, as Helm's `fail` hides which template called it.
_HELPERS = """
{{- define "field" }}
  {{- $mode := index . 1 }}{{ $value := index . 2 }}{{ $last := "" }}
  {{- $isMissing := kindIs "invalid" $value }}
  {{- range $key := slice . 3 }}
    {{- if not $isMissing }}
      {{- if typeIs "map[string]string" $value }}{{ $value = fromJson (toJson $value) }}
        {{- $last = "values" }}
      {{- end }}
      {{- if not (kindIs "map" $value) }}{{ include "not a mapping" . }}{{ end }}
      {{- $isMissing = and (not (hasKey $value $key)) (or (ne $mode "zero") (eq $last "values")) }}
      {{- if and $isMissing (eq $mode "zero") }}{{ include "unknown zero value" . }}{{ end }}
      {{- $value = index $value $key }}{{ $last = $key }}
    {{- end }}
    {{- if and $isMissing (eq $mode "error") }}{{ include (print "missing key " $key ";") . }}{{ end }}
  {{- end }}
  {{- $_ := set (first .) "value" $value }}
{{- end }}
{{- define "normalize" }}{{ regexReplaceAll "[^-a-z0-9.]" (lower .) "-" | trunc 253 | trimAll "-." }}{{ end }}
{{- define "slugify" }}
  {{- $size := 50 }}{{ if gt (len .) 1 }}{{ $size = first . }}{{ end }}
  {{- $slug := regexReplaceAll "[-.]+" (include "normalize" (last .)) "-" }}
  {{- if and (gt (len .) 2) (not (index . 1)) }}{{ trunc $size $slug | trimSuffix "-" }}
  {{- else if or (le $size 0) (le (len $slug) $size) }}{{ $slug }}
  {{- else }}{{ regexReplaceAll "-[^-]*$" (trunc (int (add1 $size)) $slug) "" | trunc $size }}
  {{- end }}
{{- end }}
{{- define "yamlMapping" }}
  {{- if hasKey (fromYaml .) "Error" }}{{ include "not YAML" . }}{{ end }}{{ . }}
{{- end }}
{{- define "yamlList" }}
  {{- $first := toString (first (fromYamlArray .)) }}
  {{- if regexMatch "^error (converting|unmarshaling)" $first }}{{ include "not YAML" . }}{{ end }}{{ . }}
{{- end }}
"""
# The results are encoded, since Helm removes "<no value>" from its output, and Argo CD does not.
_MAIN = """results:
{{- range $job := .Files.Get "jobs.json" | mustFromJson }}{{ range $job.templates }}
- "{{ include (print "set/templates/_" . ".tpl") $job.parameters | b64enc }}"
{{- end }}{{ end }}
"""

# Templates, and the parameters that they are all evaluated with.
Job = tuple[Sequence[str], Mapping[str, Any]]


class TemplateError(Exception):
    """A template cannot be evaluated. `problem` follows the name of its field, and quotes no value."""

    def __init__(self, template: str | None, problem: str, *, fails_in_argo_cd: bool) -> None:
        super().__init__(problem)
        self.template, self.problem, self.fails_in_argo_cd = template, problem, fails_in_argo_cd


def evaluate(jobs: Sequence[Job], missing_key: str, settings: RenderSettings) -> list[dict[str, str]]:
    """Return for each job what each of its templates gives. `missing_key` is Go's option of that name."""
    templates = list(dict.fromkeys(template for job in jobs for template in job[0]))
    if not templates:
        return [{} for _ in jobs]
    numbers = {template: str(number) for number, template in enumerate(templates)}
    files = {
        "Chart.yaml": "apiVersion: v2\nname: set\nversion: 1.0.0\n",
        "templates/_helpers.tpl": _HELPERS,
        "templates/main.yaml": _MAIN,
        **{f"templates/_{numbers[each]}.tpl": _rewritten(each, missing_key) for each in templates},
        "jobs.json": json.dumps(
            [{"templates": [numbers[each] for each in job[0]], "parameters": job[1]} for job in jobs]
        ),
    }
    source = Source("ApplicationSet")
    with open_sandbox(settings) as sandbox:
        chart = sandbox.folder / "set"
        for name, text in files.items():
            sandbox.write(chart / name, text.encode(errors="replace"), source)
        try:
            output = sandbox.render("helm", ["template", "set", chart], source, sandbox.folder)
        except InputError as error:
            raise _explained(error.cause, templates) from None
    encoded = re.findall(r'^- "(.*)"$', output, re.MULTILINE)
    texts = (base64.b64decode(each).decode(errors="replace") for each in encoded)
    results = [{template: next(texts) for template in job[0]} for job in jobs]
    for template, text in (pair for each in results for pair in each.items()):
        if "<no value>" in text and "index" in template and ".values" in template:
            raise TemplateError(template, "looks up a value that is not set", fails_in_argo_cd=False)
    return results


def lacks_a_key(template: str, parameters: Mapping[str, Any]) -> bool:
    """Return whether the template is certain to read a key that the parameters lack."""
    may_branch = False
    for token in (token for action in _ACTION.findall(template) for token in _TOKEN.findall(action[1])):
        may_branch = may_branch or token in _BRANCHES
        if (fields := _FIELDS.fullmatch(token)) and fields[1] in (None, "$"):
            value: Any = parameters
            for key in fields[2][1:].split("."):
                if not isinstance(value, Mapping) or key not in value:
                    return True
                value = value[key]
            if may_branch:
                break
    return False


def _rewritten(template: str, missing_key: str) -> str:
    def rewrite(action: re.Match[str]) -> str:
        # For each open parenthesis, the pieces so far and what must follow the current command.
        levels: list[list[str]] = [[]]
        endings = [""]
        previous = ""
        for token in _TOKEN.findall(action[2]):
            if _HELM_ONLY.fullmatch(token):
                raise TemplateError(template, f"calls {token}, which Argo CD lacks", fails_in_argo_cd=True)
            if _UNSUPPORTED.fullmatch(token):
                raise TemplateError(template, f"uses {token}, which is not evaluated", fails_in_argo_cd=False)
            if token == "(":
                levels.append([token])
                endings.append("")
            elif token == ")" and len(levels) > 1:
                group = "".join(levels.pop()) + endings.pop() + token
                levels[-1].append(group)
            elif token == "|":
                levels[-1].append(endings[-1] + token)
                endings[-1] = ""
            elif token in _REPLACED:
                name, endings[-1] = _REPLACED[token]
                levels[-1].append(name)
            elif fields := _FIELDS.fullmatch(token):
                start = fields[1] or (levels[-1].pop() if previous == ")" else ".")
                keys = " ".join(f'"{key}"' for key in fields[2][1:].split("."))
                lookup = f'include "field" (list $__found "{missing_key}" {start} {keys})'
                levels[-1].append(f" (or ({lookup}) $__found.value)")
            else:
                levels[-1].append(token)
            previous = token
        return action[1] + "".join(piece for level in levels for piece in level) + endings[-1] + action[3]

    return "{{ $__found := dict }}" + _ACTION.sub(rewrite, template)


def _explained(failure: str, templates: Sequence[str]) -> TemplateError:
    """Reword Helm's error. Its own text is not passed on, since that may quote a parameter."""
    numbers = [int(each) for each in re.findall(r"templates/_(\d+)\.tpl", failure)]
    template = templates[numbers[0]] if numbers and numbers[0] < len(templates) else None
    if (key := re.search(r"missing key (\w+);", failure)) and f".{key[1]}" in (template or ""):
        problem = f"reads the key {key[1]}, which a generator does not give"
        return TemplateError(template, problem, fails_in_argo_cd=True)
    if "parse error" in failure:
        unknown = re.search(r'function "(\w+)" not defined', failure)
        problem = f"calls the unknown function {unknown[1]}" if unknown else "is not a valid Go template"
        return TemplateError(template, problem, fails_in_argo_cd=True)
    called = [each for each in re.findall(r"error calling (\w+):", failure) if each in (template or "")]
    problem = "cannot be evaluated with the parameters of a generator"
    return TemplateError(
        template, problem + (f", as {called[-1]} fails" if called else ""), fails_in_argo_cd=False
    )
