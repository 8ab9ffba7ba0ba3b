"""Makes any text safe to put into XML and HTML."""

import html
import re

# XML 1.0 cannot hold these, not even escaped.
_ILLEGAL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    return _ILLEGAL.sub("\ufffd", text)


def escape(text: str) -> str:
    return html.escape(printable(text))
