"""What is refused before any scenario runs, and what only looks as if it should be."""

import pytest

GIVEN = 'Given the cluster "one-member" on Kubernetes 1.30'
THEN = "Then upgrading the control plane to 1.32 is refused"
STEPS = f"{GIVEN}\n{THEN}"
GOOD = f"Feature: Good\nScenario: Good\n{STEPS}\n"
OUTLINE = f"Scenario Outline: A\n{GIVEN}\nThen upgrading the control plane to <to> is refused"
SWALLOWED = "this line would be taken for a description, and not run: "

REFUSED = {
    "an undefined step": (
        f'Feature: F\nScenario: A\n{GIVEN}\nThen "web" was availible throughout',
        ':4: no step is defined for: Then "web" was availible throughout\n'
        '    the nearest is: Then "web" was available throughout',
    ),
    "a no-break space": (
        GOOD.replace("Then ", "Then\u00a0"),
        ":4: Step definition outside of a Scenario or a Background.\n    it has a no-break space",
    ),
    "curly quotes": (
        f"Feature: F\nScenario: A\n{GIVEN}\nThen \u201cweb\u201d kept its volume",
        ":4: no step is defined for: Then \u201cweb\u201d kept its volume\n    it has a left double",
    ),
    "an undefined step in a background": (
        f"Feature: F\nBackground:\nGiven a cluster\nScenario: A\n{THEN}",
        ":3: no step is defined for: Given a cluster",
    ),
    "an undefined step in one row": (
        f"Feature: F\n{OUTLINE}\nExamples:\n| to |\n| 1.32 |\n| latest |",
        ":4: no step is defined for: Then upgrading the control plane to latest is refused",
    ),
    "a claim under When": (
        f"Feature: F\nScenario: A\n{GIVEN}\nWhen the upgrade is safe\n{THEN}",
        ":4: this is a Then step, not a When step",
    ),
    "an action under Then": (
        f"Feature: F\nScenario: A\n{STEPS}\nAnd the cluster is upgraded to 1.31",
        ":5: this is a Given or When step, not a Then step",
    ),
    "two scenarios of one name": (
        f"Feature: F\nScenario: A\n{STEPS}\nScenario: A\n{STEPS}",
        ':5: the scenario on line 2 is called "A" too',
    ),
    "one name in two rules": (
        f"Feature: F\nRule: One\nScenario: A\n{STEPS}\nRule: Two\nScenario: A\n{STEPS}",
        ':7: the scenario on line 3 is called "A" too',
    ),
    "an outline named like a scenario": (
        f"Feature: F\nScenario: A\n{STEPS}\n{OUTLINE}\nExamples:\n| to |\n| 1.32 |",
        ':5: the scenario on line 2 is called "A" too',
    ),
    "no Then": (f"Feature: F\nScenario: A\n{GIVEN}", ":2: the scenario has no Then step"),
    "a Then in the background alone": (
        f"Feature: F\nBackground:\n{STEPS}\nScenario: A\nWhen the cluster is upgraded to 1.31",
        ":5: the scenario has no Then step",
    ),
    "a stray line": (
        f"Feature: F\nScenario: A\n{STEPS}\nAdn the upgrade is safe",
        ":5: Gherkin does not allow this line here: Adn the upgrade is safe",
    ),
    "a mistyped first keyword": (
        f"Feature: F\nBackground:\n{GIVEN}\nScenario: A\n\n#\nWehn the cluster is upgraded to 1.31\n{THEN}",
        f":7: {SWALLOWED}Wehn the cluster",
    ),
    "a keyword in lower case": (
        f"Feature: F\nBackground:\ngiven any cluster\nScenario: A\n{STEPS}",
        f":3: {SWALLOWED}given any cluster",
    ),
    "a mistyped first heading": (
        f"Feature: F\nScenaro: A\n{STEPS}\nScenario: B\n{STEPS}",
        f":3: {SWALLOWED}Given the cluster",
    ),
    "a mistyped heading under a rule": (
        f"Feature: F\nRule: R\nScenario A\n{STEPS}\nScenario: B\n{STEPS}",
        f":4: {SWALLOWED}Given the cluster",
    ),
    "And first": ("Feature: F\nScenario: A\nAnd the upgrade is safe", ":3: First step in a scenario"),
    "two features": (GOOD + GOOD, ":5: Multiple features are not allowed"),
    "a ragged table": (
        f"Feature: F\n{OUTLINE}\nExamples:\n| to |\n| 1.32 | 1 |",
        ":7: inconsistent cell count",
    ),
    "a table that nothing reads": (
        f"Feature: F\nScenario: A\n{STEPS}\n| web | down |",
        ":4: the table under this step would be ignored",
    ),
    "examples with no rows": (
        f"Feature: F\n{OUTLINE}\nExamples:\n| to |",
        ":5: this Examples table has no rows",
    ),
    "an outline with no examples": (f"Feature: F\n{OUTLINE}", ":4: no column of the Examples fills <to>"),
    "a misnamed column": (
        f"Feature: F\n{OUTLINE}\nExamples:\n| version |\n| 1.32 |",
        ":4: no column of the Examples fills <to>",
    ),
    "an empty file": ("", ":1: there is no `Feature:` line"),
    "only comments": ("# later\n", ":1: there is no `Feature:` line"),
    "no scenario": ("\nFeature: F\n", ":2: the feature has no scenario"),
    "UTF-16": (GOOD.encode("utf-16"), ": the file is not UTF-8 text"),
    "UTF-16 with no byte order mark": (GOOD.encode("utf-16-le"), ": the file is not UTF-8 text"),
    "Latin-1": (GOOD.replace("Good", "Größe").encode("latin-1"), ": the file is not UTF-8 text"),
}

ACCEPTED = {
    "a byte order mark": ("\ufeff" + GOOD, 1),
    "CRLF": (GOOD.replace("\n", "\r\n"), 1),
    "prose": (f'Feature: F\nWhen a node goes,\nand "web" with it.\nScenario: A\nAbout "web".\n{STEPS}', 1),
    "an outline": (
        f"Feature: F\n{OUTLINE}\nExamples:\n| to |\n| 1.32 |\n| 1.32 |\nExamples:\n| to |\n| 1.33 |",
        3,
    ),
    "names that Python would confuse": (
        "Feature: F\n"
        + "".join(f"Scenario: {name}\n{STEPS}\n" for name in ("1.30", "1.31", "a b", "A B", "")),
        5,
    ),
    "any tag": (f"@team:infra @jira(OPS-1)\nFeature: F\n@_x\nRule: R\n@1.31\nScenario: A\n{STEPS}", 1),
    "another language": (
        f"# language: de\nFunktionalität: F\nSzenario: A\n{STEPS}".replace("Given", "Angenommen").replace(
            "Then", "Dann"
        ),
        1,
    ),
}


@pytest.mark.parametrize(("text", "message"), REFUSED.values(), ids=REFUSED)
def test_a_fault_is_refused_with_its_place_and_nothing_runs(suite, text, message):
    project = suite({"features/a.feature": GOOD, "features/b.feature": text})
    run = project.inline_run("features/a.feature", "features/b.feature")
    [refusal] = run.getfailedcollections()
    assert refusal.longreprtext.startswith(f"features/b.feature{message}")
    assert run.ret != 0
    assert not run.getreports("pytest_runtest_logreport")


@pytest.mark.parametrize(("text", "scenarios"), ACCEPTED.values(), ids=ACCEPTED)
def test_good_gherkin_runs(suite, text, scenarios):
    suite({"a.feature": text}).runpytest("--strict-markers", "-Werror").assert_outcomes(passed=scenarios)


def test_the_extension_may_be_in_capitals(suite):
    suite({"A.FEATURE": GOOD}).runpytest().assert_outcomes(passed=1)


def test_every_undefined_step_is_listed_at_once(suite):
    text = f"Feature: F\nScenario: A\n{GIVEN}\nThen one\nScenario: B\n{GIVEN}\nThen two"
    suite({"a.feature": text}).runpytest().stdout.fnmatch_lines(["a.feature:4: no*", "a.feature:7: no*"])


@pytest.mark.parametrize(
    "text",
    [
        GOOD.encode("utf-16"),
        "Feature: F\nScenario: A\nGiven the cluster one-member\nWhen the nodes are upgraded to 1.31\n"
        "Then the upgrade is safe",
        "\ufeff@rehearsal\nFeature: F\nScenario: A\nThen all is well",
    ],
    ids=["UTF-16", "a mistyped Given", "tagged"],
)
def test_a_faulty_feature_does_not_hide_from_a_plain_run(suite, text):
    suite({"a.feature": GOOD, "b.feature": text}).runpytest().assert_outcomes(errors=1)
