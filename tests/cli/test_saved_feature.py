from pathlib import Path

from cli.command import GIVEN, HOLDS

from kube_rehearsal.cli.saved_feature import feature_of, repeat_command


def test_the_command_names_any_engine_but_the_default():
    assert repeat_command(Path("my out/a.feature"), "embedded") == "rehearse run 'my out/a.feature'"
    assert repeat_command(Path("a.feature"), "kind") == "rehearse run a.feature --engine kind"


def test_a_feature_saved_on_kind_does_not_pass_on_the_embedded_engine(project):
    for engine, status in (("embedded", 0), ("kind", 2)):
        saved = project.write("a.feature", feature_of("Upgrade", [GIVEN, HOLDS], engine))
        assert project.rehearse("run", saved).returncode == status
    assert saved.read_text().startswith("# Run it with --engine kind\n")
