"""The one HTML page. With a view inside it is a report, and without one it is the live dashboard."""

import hashlib
from base64 import b64encode
from importlib.resources import files
from string import Template

import msgspec
from msgspec.structs import replace

from fleetfit.common.errors import InputError
from fleetfit.common.public import History
from fleetfit.views.page_view import PageView, job_view
from fleetfit.views.picture import Job

_MOST_ROUNDS, _MOST_DEVICES = 500, 40  # in a report's charts


def chart_library() -> str:
    try:
        return (files("chartkick") / "django/static/chartkick/Chart.bundle.js").read_text("utf-8")
    except (ModuleNotFoundError, FileNotFoundError):
        raise InputError("the charts need the package chartkick: install fleetfit again") from None


def page(view: PageView | None = None) -> bytes:
    static = files(__package__) / "static"
    style = (static / "page.css").read_text("utf-8")
    scripts = [chart_library(), *((static / name).read_text("utf-8") for name in ("charts.js", "page.js"))]
    policy = (
        f"default-src 'none'; script-src {' '.join(map(_digest, scripts))}; style-src {_digest(style)}; "
        f"img-src data:; connect-src {'none' if view else 'self'!r}; base-uri 'none'"
    )
    html = Template((static / "page.html").read_text("utf-8")).substitute(
        policy=policy,
        style=f"<style>{style}</style>",
        # With no "<" in it, users' text cannot end the element that holds it.
        view=msgspec.json.encode(view).decode().replace("<", "\\u003c"),
        scripts="\n".join(f"<script>{script}</script>" for script in scripts),
    )
    return html.encode()


def report(history: History, remark: str = "") -> bytes:
    view = job_view(Job(history.state, history.plan), history.rounds)
    stride = max(-(-len(history.rounds) // _MOST_ROUNDS), 1)
    rounds = [record.slowest(_MOST_DEVICES) for record in history.rounds[::-stride][::-1]]
    return page(PageView(replace(view, rounds=rounds), remark=remark))


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
