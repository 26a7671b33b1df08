"""A result as people see it: a page, a picture, or text in a terminal.

Every result imports this package, so each renderer's library is imported only when it is called.
"""

from collections.abc import Container
from io import BytesIO
from typing import TYPE_CHECKING

from dkselect.report.view import View

if TYPE_CHECKING:
    from collections.abc import Sequence

    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from rich.console import RenderableType


def html(view: View) -> str:
    """A whole page that needs no other file, script or network."""
    from dkselect.report.page import render

    return render("page.html", view)


def fragment(view: View) -> str:
    """The same page for a notebook cell. Its styles reach nothing outside it."""
    from dkselect.report.page import render

    return render("report.html", view)


def names(view: View) -> list[str]:
    """A short name for each centre, from what sets its cluster apart."""
    from dkselect.report.profiles import profiles

    return [name for _, name in sorted((each.index, each.name) for each in profiles(view, view.k).clusters)]


def description(view: View) -> "RenderableType":
    """The view's description, for rich to print."""
    from dkselect.report import console

    return console.described(view)


def curves(view: View, axes: "Sequence[Axes] | None" = None) -> "Figure":
    """The elbow and f(K) of a sweep, on a figure that pyplot doesn't know of, or on the two given axes."""
    from dkselect.report.picture import draw

    return draw(view, axes)


def png(view: View) -> bytes:
    """`curves` as the bytes of a PNG file."""
    buffer = BytesIO()
    curves(view).savefig(buffer, format="png")
    return buffer.getvalue()


def terminal(view: View, said: Container[str] = ()) -> "RenderableType":
    """The verdict, the table of K and the clusters, for rich to print, less the notes already `said`."""
    from dkselect.report.console import summary

    return summary(view, said)
