import re
from pathlib import Path

import pytest
from incidents.cases import CASES

TESTS = Path(__file__).parents[1]
PAGE = (TESTS.parent / "docs/developing/figures.md").read_text()
TABLE = PAGE.partition("\n## Known incidents\n")[2].partition("|---|\n")[2]
ROWS = [[cell.strip() for cell in line.strip("|").split("|")] for line in TABLE.splitlines()]


def name_in(row):
    return re.fullmatch(r"\[([a-z0-9-]+)\]\(https://\S+\)", row[0])[1]


def test_each_case_has_one_row():
    assert sorted(name_in(row) for row in ROWS if row[-1] == "A case") == sorted(each.name for each in CASES)


@pytest.mark.parametrize("row", ROWS, ids=name_in)
def test_each_row_has_a_test(row):
    if row[-1] == "A case":
        [case] = [each for each in CASES if each.name == name_in(row)]
        assert set(re.findall("`(.+?)`", row[2])) == {*case.effects, case.warning} - {None}
        assert case.scene(True) != case.scene(False)
    elif row[-1] == "By name":
        name = re.compile(name_in(row).replace("-", "[-_]"))
        assert any(name.search(each.read_text()) for each in TESTS.rglob("test_*.py"))
    else:
        path, name = row[-1].strip("`").split("::")
        assert f"def {name}(" in (TESTS / path).read_text()
