"""The report as text for a terminal or a log."""

from rich.console import RenderableType
from rich.text import Text

from dkselect.report.view import View


def summary(view: View) -> RenderableType:
    return Text(f"K = {view.k}. {view.sweep.verdict.reason if view.sweep else ''}")
