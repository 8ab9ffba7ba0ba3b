from pathlib import Path

from cli.command import GIVEN, HOLDS

from kube_rehearsal.runs.request import Request, Setting
from kube_rehearsal.runs.saved_feature import feature_of, repeat_command, steps_of
from kube_rehearsal.runs.saved_inputs import Given


def test_the_command_names_any_engine_but_the_default():
    assert repeat_command(Path("my out/a.feature"), "embedded") == "rehearse run 'my out/a.feature'"
    assert repeat_command(Path("a.feature"), "kind") == "rehearse run a.feature --engine kind"


def test_the_saved_steps_repeat_the_provider_its_settings_and_the_scope():
    settings = (Setting("max-surge", "33%", "gpu"),)
    request = Request(
        Given((Path("a.json"),)), "1.31", "aks", "surge", None, settings, ("gpu", "web"), ("web",)
    )
    assert steps_of(request, Path())[1:-1] == [
        'And the setting "max-surge" of the node group "gpu" is "33%"',
        'And the provider is "aks"',
        'When the cluster is upgraded to 1.31 with the "surge" strategy, but only "gpu" and "web", '
        'beginning with "web"',
    ]


def test_a_feature_saved_on_kind_does_not_pass_on_the_embedded_engine(project):
    for engine, status in (("embedded", 0), ("kind", 2)):
        saved = project.write("a.feature", feature_of("Upgrade", {"It holds": [GIVEN, HOLDS]}, engine))
        assert project.rehearse("run", saved).returncode == status
    assert saved.read_text().startswith("# Run it with --engine kind\n")
