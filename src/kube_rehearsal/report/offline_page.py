"""Turns Allure's single-file report into a page that can call no other host."""

import re

# Everything that the page needs is inside it, so no host is allowed at all.
_POLICY = "; ".join(
    [
        "default-src 'none'",
        "script-src 'unsafe-inline' data:",
        "style-src 'unsafe-inline' data:",
        *(f"{kind}-src data: blob:" for kind in ("img", "font", "media", "frame", "connect")),
        "form-action 'none'",
    ]
)
_CHARSET = '<meta charset="utf-8">'
_ANALYTICS = re.compile(
    r'<script async src="https://[^"]*"></script>\s*<script>\s*window\.dataLayer.*?</script>', re.S
)
_REMOTE = re.compile(r"""\b(?:src|href)=["']?((?:https?:)?//[^"'\s>]*)""")
_TEST = re.compile(r'd\("data/test-results/(\w+)\.json"')


def offline_page(page: str, script: str = "", opening: str | None = None) -> str:
    """Adds the script, and opens on a test. Raises ValueError for a page that is not the pinned Allure's."""
    page = _ANALYTICS.sub("", page)
    # Only tags count: a title is escaped, and the report's data is in base64.
    for tag in re.findall(r"<(?:script|link|img|iframe)\b[^>]{0,300}", page):
        if remote := _REMOTE.search(tag):
            raise ValueError(f"the page would load {remote[1]}")
    if _CHARSET not in page:
        raise ValueError("the page has no place for a Content-Security-Policy")
    head = f'{_CHARSET}\n<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    tests = _TEST.findall(page)
    # A list of one test tells nothing.
    if opening := tests[0] if len(tests) == 1 else opening:
        head += f'\n<script>location.hash || history.replaceState(null, "", "#{opening}")</script>'
    return page.replace(_CHARSET, f"{head}\n<script>{script}</script>", 1)
