"""Lanewise's own arrays, and its windows on other arrays. Each carries its `View` ready made."""

from operator import attrgetter

from lanewise._runtime.frameworks.interface import Framework

_ATTRIBUTE = "_lanewise_view"

FRAMEWORK = Framework(owns=lambda cls: hasattr(cls, _ATTRIBUTE), view=attrgetter(_ATTRIBUTE))
