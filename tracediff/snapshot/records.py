"""What every stored or returned object is built on."""

from importlib import import_module
from types import ModuleType
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

Microseconds = Annotated[float, Field(ge=0, le=1e18)]
Amount = Annotated[float, Field(ge=0, le=1e30)]  # microseconds, calls, bytes or FLOPs
Count = Annotated[int, Field(ge=0)]


class Model(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False, defer_build=True)


def build_validators(base: type[Model] = Model) -> None:
    """For all models imported so far. Otherwise each is built when it is first used."""
    for model in base.__subclasses__():
        model.model_rebuild()
        build_validators(model)


class Result(Model):
    """What the Python API returns. It is too large to list, so it shows itself as a line or as its report."""

    def _gist(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {repr(self._gist())[1:-1]}>"

    def __str__(self) -> str:
        return str(_reports().text(self))

    def _repr_html_(self) -> str:
        return str(_reports().notebook(self))


def _reports() -> ModuleType:
    """The one import that goes against the order of the packages: a notebook asks the result itself."""
    return import_module("tracediff.reports.formats")


def unwritten(default: Any = None) -> Any:
    """A field that is in no file. Annotate it with `SkipJsonSchema`."""
    return Field(default=default, exclude=True, repr=False)
