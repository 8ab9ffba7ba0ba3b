import pytest
from cli.command import Project
from gherkin.parser import Parser

from support.objects import make, pod, write
from support.rehearsals import NODES

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.mark.cluster
def test_markup_in_a_name_stays_text_in_every_output(tmp_path):
    project = Project(tmp_path)
    owner = make("Widget", f"{MARKUP}\nThen x", api_version="widgets.example/v1")
    file = write(tmp_path / f"{MARKUP} $(id).json", [*NODES, pod("only", "n1", owner=owner)])
    assert project.rehearse("upgrade", file.name, "--to", "1.31").returncode == 1
    assert [each["workload"] for each in project.result()["findings"]] == [f"shop/{MARKUP}\nThen x"]

    pages = [each for each in project.out.rglob("*") if each.suffix in (".html", ".svg", ".xml", ".md")]
    shown = {each.name: each.read_text() for each in pages}
    shown |= {name: test.get("descriptionHtml", "") for name, test in project.allure().items()}
    assert [name for name, text in shown.items() if MARKUP in text] == []
    assert "&lt;img src=x" in shown["junit.xml"]
    assert any("&lt;img src=x" in text for name, text in shown.items() if name.endswith(".svg"))
    [scenario] = Parser().parse((project.out / "upgrade.feature").read_text())["feature"]["children"]
    assert len(scenario["scenario"]["steps"]) == 3
