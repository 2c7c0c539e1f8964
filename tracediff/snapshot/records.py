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


def build_validators(*modules: ModuleType) -> None:
    """Otherwise each model's is built on first use. In the order of their definitions, that takes less."""
    for module in modules:
        for model in vars(module).values():
            if isinstance(model, type) and issubclass(model, Model) and model.__module__ == module.__name__:
                model.model_rebuild()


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
