import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The built-in features are in `testpaths`, and each of their scenarios starts a control plane."""
    for item in items:
        if item.get_closest_marker("rehearsal"):
            item.add_marker(pytest.mark.cluster)
