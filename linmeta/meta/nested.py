"""scikit-learn's nested parameters, such as ``model__width``, for settings that are frozen dataclasses."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, Self

from sklearn.base import BaseEstimator

from linmeta.core.parameters import check_choice


class NestedSettings(BaseEstimator):
    """Such a setting cannot be changed in place, so a changed copy takes its place."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The parameters and, if ``deep``, their fields, as ``model__width`` or ``base_learner__steps``."""
        parameters: dict[str, Any] = super().get_params(deep)
        if deep:
            for name, setting in super().get_params(deep=False).items():
                parameters |= {f"{name}__{field}": value for field, value in _fields_of(setting).items()}
        return parameters

    def set_params(self, **parameters: Any) -> Self:
        """Set any of the names that `get_params` gives. The model or base learner that you passed stays as it is."""
        super().set_params(**{name: value for name, value in parameters.items() if "__" not in name})
        settings = self.get_params(deep=False)
        changes: dict[str, dict[str, Any]] = {}
        for key, value in parameters.items():
            name, nested, field = key.partition("__")
            if nested:
                check_choice("A parameter", name, list(settings))
                changes.setdefault(name, {})[field] = value
        for name, changed in changes.items():
            setattr(self, name, _changed(name, settings[name], changed))
        return self


def _fields_of(setting: Any) -> dict[str, Any]:
    if not is_dataclass(setting) or isinstance(setting, type):
        return {}
    return {field.name: getattr(setting, field.name) for field in fields(setting) if field.init}


def _changed(name: str, setting: Any, changes: dict[str, Any]) -> Any:
    if hasattr(setting, "set_params"):
        return setting.set_params(**changes)
    if not (known := _fields_of(setting)):
        raise ValueError(f"{name} is {setting!r}, which has no fields to set. Give it as an object first.")
    for field in changes:
        check_choice(f"A field of {name}", field, list(known))
    return replace(setting, **changes)
