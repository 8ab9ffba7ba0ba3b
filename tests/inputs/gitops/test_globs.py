import pytest

from kube_rehearsal.inputs.gitops.globs import matches


@pytest.mark.parametrize(
    ("pattern", "path", "with_separators", "without"),
    [
        ("*.yaml", "web.yaml", True, True),
        ("*.yaml", "apps/web.yaml", False, True),
        ("*.yaml", "web.yaml.bak", False, False),
        ("apps/**", "apps/a/b", True, True),
        ("**/web.yaml", "web.yaml", True, False),
        ("apps/**/web.yaml", "apps/a/b/web.yaml", True, True),
        ("apps/**/web.yaml", "apps/myweb.yaml", False, False),
        ("a?b", "a/b", False, True),
        ("v[0-9]", "v7", True, True),
        ("v[!0-9]", "v7", False, False),
        ("v[^0-9]", "vx", True, True),
        ("{*.yml,*.yaml}", "web.yaml", True, True),
        ("{a,b{c,}}.json", "b.json", True, True),
        ("{a,b}.json", "ab.json", False, False),
        ("a,b}", "a,b}", True, True),
        ("{a", "a", False, False),
        (r"\*[", "*[", True, True),
        (r"\*", "a", False, False),
        ("*a" * 40 + "b", "a" * 100, False, False),
    ],
)
def test_matches(pattern: str, path: str, with_separators: bool, without: bool) -> None:
    assert matches(pattern, path) == with_separators
    assert matches(pattern, path, separators=False) == without
