"""The report as HTML."""

from markupsafe import escape

from dkselect.report.view import View


def render(template: str, view: View) -> str:
    reason = view.sweep.verdict.reason if view.sweep else ""
    return f"<h1>K = {view.k}</h1><p>{escape(reason)}</p>"
