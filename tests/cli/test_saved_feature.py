from pathlib import Path

from cli.command import GIVEN, HOLDS, Project

from kube_rehearsal.run.repeating import feature_of, run_command, upgrade_steps
from kube_rehearsal.run.spec import RunSpec
from support.objects import node, write


def test_the_command_names_any_engine_but_the_default():
    assert run_command(Path("my out/a.feature"), "embedded") == "rehearse run 'my out/a.feature'"
    assert run_command(Path("a.feature"), "kind") == "rehearse run a.feature --engine kind"


def test_the_saved_steps_repeat_the_provider_its_settings_and_the_scope():
    scope = {"only": ("gpu", "web"), "order": "web", "settings": {"gpu.max-surge": "33%"}}
    spec = RunSpec.of(paths="a.json", to="1.31", provider="aks", strategy="surge", **scope)
    assert upgrade_steps(spec, Path())[1:-1] == [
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


def test_its_paths_are_the_users_and_not_those_of_a_worker_in_another_folder(project, tmp_path):
    far = Project(tmp_path / "far/away")
    for each in (project, far):
        write(each.folder / "cluster.json", [node("n1")])
    workers = ("--workers", f"2*popen//chdir={far.folder}", "--orders", "2")
    assert (
        project.rehearse("upgrade", "cluster.json", "--to", "1.31", "--out", project.out, *workers).returncode
        == 3
    )
    assert 'Given the cluster in "../../cluster.json"' in (project.out / "upgrade.feature").read_text()
