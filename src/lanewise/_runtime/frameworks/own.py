"""Lanewise's own arrays, and its windows on other arrays. Each carries its `View` ready made."""

from operator import attrgetter

from lanewise._runtime.frameworks.interface import Framework
from lanewise._runtime.views import View

_ATTRIBUTE = "_lanewise_view"


class Window:
    """A view, in a form that can be passed to a kernel."""

    __slots__ = ("_lanewise_view",)

    def __init__(self, view: View) -> None:
        self._lanewise_view = view


FRAMEWORK = Framework(owns=lambda cls: hasattr(cls, _ATTRIBUTE), view=attrgetter(_ATTRIBUTE))
