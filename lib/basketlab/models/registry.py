"""Models by SPEC, such as "bsrw:base=bn,alpha=0.7,d=0.1". A model's module is imported when it is named."""

import pkgutil
from dataclasses import fields
from importlib import import_module

from basketlab import models
from basketlab.errors import require, require_choice
from basketlab.models.base import Model
from basketlab.models.settings import parse_setting

# A static index, so that loading one model imports no other. Unlisted modules in models/ are scanned.
_FAMILIES_BY_MODULE = {
    "models.baselines": ("pop", "history", "random"),
    "models.ease": ("ease",),
    "models.item_cf": ("cos", "cp", "bn", "rp3beta"),
    "models.recency": ("recent", "fresh"),
    "models.segment": ("segment",),
    "models.user_cf": ("user", "tifu"),
    "models.walks": ("rw", "bsrw", "bsrw8"),
    "ranker.model": ("ranker",),
}


def list_families() -> dict[str, str]:
    """Return the name of each model family, with that of its module."""
    modules = {family: module for module, families in _FAMILIES_BY_MODULE.items() for family in families}
    for entry in pkgutil.iter_modules(models.__path__, "models."):
        if entry.name not in _FAMILIES_BY_MODULE:
            for family in _import_model_classes(entry.name):
                if modules.setdefault(family, entry.name) != entry.name:
                    raise TypeError(f"{entry.name} and {modules[family]} both define family={family!r}.")
    return modules


def get_model_class(family: str) -> type[Model]:
    """Return the class of the model `family`."""
    modules = list_families()
    require_choice("model", family, modules)
    return _import_model_classes(modules[family])[family]


def _import_model_classes(module_name: str) -> dict[str, type[Model]]:
    module = import_module(f"basketlab.{module_name}")
    classes = [cls for cls in vars(module).values() if isinstance(cls, type) and issubclass(cls, Model)]
    return {
        cls.family: cls for cls in classes if cls.__module__ == module.__name__ and vars(cls).get("family")
    }


def create_model(spec: str = "ranker") -> Model:
    """Return an unfitted model for `spec`: "NAME" or "NAME:SETTING=VALUE,..."."""
    name, _, options = (part.strip() for part in spec.partition(":"))
    model_class = get_model_class(name.lower())
    setting_names = [setting.name for setting in fields(model_class)]
    settings = {}
    for option in filter(str.strip, options.split(",")):
        key, separator, text = (part.strip() for part in option.partition("="))
        require(setting_names, f"{name} has no settings; remove {options!r}.")
        require(separator, f"{name}: write {option!r} as SETTING=VALUE, for: {', '.join(setting_names)}.")
        require_choice(f"{name} setting", key, setting_names)
        require(key not in settings, f"{name}: {key} is set twice. Remove one.")
        settings[key] = parse_setting(text)
    return model_class(**settings).set_spec(spec)


def resolve_model(model: str | Model) -> Model:
    """Return `model` itself, or a new one if it is a SPEC."""
    return create_model(model) if isinstance(model, str) else model
