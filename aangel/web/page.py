"""The page, as one file that loads nothing else. The live one and the report are the same."""

import base64
import hashlib
import json
from pathlib import Path
from string import Template
from typing import Any

FIRST_LINE = b"<!doctype html><!-- aangel report -->"
_STATIC = Path(__file__).with_name("static")


def render(status: dict[str, Any]) -> bytes:
    script = _read("uPlot.iife.min.js") + _read("page.js")
    style = _read("uPlot.min.css") + _read("page.css")
    policy = (
        f"default-src 'none'; script-src {_allowed(script)}; style-src {_allowed(style)}; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'"
    )
    # Without a bare <, no name in the data can end the element that holds it.
    data = json.dumps(status).replace("<", "\\u003c")
    parts = {"policy": policy, "style": style, "status": data, "script": script}
    return FIRST_LINE + Template(_read("page.html")).substitute(parts).encode()


def _read(name: str) -> str:
    return (_STATIC / name).read_text("utf-8")


def _allowed(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
