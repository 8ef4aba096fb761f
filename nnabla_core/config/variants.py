"""Variants: classes that settings choose by a short name or by module:Class."""

from __future__ import annotations

import sys
from abc import ABC
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Optional, TypeVar

from pydantic import ConfigDict, Field, create_model
from pydantic.fields import FieldInfo
from pydantic_core import core_schema

from nnabla_core.config.base import Config
from nnabla_core.config.importing import import_user_module
from nnabla_core.errors import UserError

AUTO = "auto"


class VariantConfig(Config):
    """The settings of one variant. Subclass it as `Config`, inside the variant's class."""

    former_keys: ClassVar[Mapping[str, str]] = {}
    """A key of an earlier release, dotted from the top of the config -> its name here."""
    variant: ClassVar[Optional[type[Variant]]] = None
    """The class that these settings belong to."""

    name: str = ""
    """The variant's short name, or module:Class."""

    # Keys such as `algorithm` were once plain strings, and programs still compare and print them.

    def __str__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return self.name == other if isinstance(other, str) else super().__eq__(other)

    def __hash__(self) -> int:
        return hash(self.name)


class PendingConfig(VariantConfig):
    """Settings whose class is not at hand: `auto`, or a module that only a checkpoint names."""

    model_config = ConfigDict(extra="allow")


class Variant(ABC):  # noqa: B024  (each contract adds its abstract methods)
    """One of several interchangeable implementations of a contract, with its own settings."""

    Config: ClassVar[type[VariantConfig]] = VariantConfig

    def __init__(self, config: Any) -> None:
        self.config = config

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not (isinstance(cls.Config, type) and issubclass(cls.Config, VariantConfig)):
            raise TypeError(f"{cls.__name__}.Config must be a subclass of VariantConfig.")
        if cls.Config.__qualname__ != f"{cls.__qualname__}.Config":  # inherited, or shared
            cls.Config = _empty_subclass(cls.Config, cls.__module__)
            cls.Config.__qualname__ = f"{cls.__qualname__}.Config"
        cls.Config.variant = cls


def _empty_subclass(config: type[VariantConfig], module: str) -> type[VariantConfig]:
    # It has no source, and pydantic's vain search for its docstrings would take 50 ms.
    without_search: Any = {"use_attribute_docstrings": False}
    subclass = create_model(
        "Config", __base__=config, __module__=module, __cls_kwargs__=without_search
    )
    subclass.model_config["use_attribute_docstrings"] = True  # for its own subclasses
    return subclass


V = TypeVar("V", bound=Variant)


class Registry(Generic[V]):
    """The variants of one kind: their contract, and the built-in ones by short name.

    `tag` is the key, inside a variant's section, that holds its name.
    """

    def __init__(
        self, kind: str, contract: Any, built_in: Mapping[str, type[V]], tag: str = "name"
    ) -> None:
        self.kind = kind
        self.contract = contract
        self.built_in = dict(built_in)
        self.tag = tag

    def field(self, default: str, /, **keys: Any) -> Any:
        """A config's field that holds one variant. `keys` change the default one's settings.

        With the default `auto`, the code chooses later, by `resolved`.
        """
        model = PendingConfig if default == AUTO else self.built_in[default].Config
        return Choice(self, allows_auto=default == AUTO).field(model(name=default, **keys))

    def fields(self, *defaults: str) -> Any:
        """A config's field that holds any number of variants, each under a label."""
        chosen = {name: self.built_in[name].Config(name=name) for name in defaults}
        return Choice(self, default_labels=defaults).field(chosen)

    def build(self, config: VariantConfig, /, *arguments: Any, **options: Any) -> V:
        """Make the variant that `config` chooses. Its constructor gets `config` first."""
        config = self.resolved(config)
        return self[config](config, *arguments, **options)

    def resolved(self, config: VariantConfig, default: str | None = None) -> VariantConfig:
        """The checked settings of a variant, with `default` in place of `auto`."""
        from nnabla_core.config.building import build_variant  # which is built on this module

        if not isinstance(config, PendingConfig):
            return config
        name = default if config.name == AUTO and default else config.name
        return build_variant(self, name, self[name], config)

    def __getitem__(self, chosen: VariantConfig | str) -> type[V]:
        """The class of a variant, from its settings or its name. This imports nothing."""
        variant = getattr(chosen, "variant", None) or self.find(str(chosen), may_import=False)
        if variant is None:
            module = str(chosen).partition(":")[0]
            raise UserError(
                f"This needs the {self.kind} {chosen}, and a run's files never import code by "
                f"themselves. If you trust that module, add trust={module} to the command, or "
                f"import {module} first."
            )
        return variant

    def find(self, name: str, may_import: bool) -> type[V] | None:
        """The class of this name, or None if its module is not imported and may not be."""
        module_name, colon, class_name = name.partition(":")
        if not colon:
            if name not in self.built_in:
                raise UserError(
                    f"There is no {self.kind} '{name}'. Choose {', '.join(self.built_in)} or "
                    "your own module:Class."
                )
            return self.built_in[name]
        module = sys.modules.get(module_name)
        if module is None and may_import:
            module = import_user_module(module_name)
        if module is None or "<locals>" in class_name:
            return None
        if not hasattr(module, class_name):
            raise UserError(f"The module '{module_name}' has no class '{class_name}'.")
        return self.checked(getattr(module, class_name))

    def checked(self, variant: Any) -> type[V]:
        """`variant`, if it is a class that fulfils the contract."""
        name = getattr(variant, "__name__", variant)
        contract = self.contract.__name__
        if not (isinstance(variant, type) and issubclass(variant, self.contract)):
            raise UserError(f"{name} is no {self.kind}: make it a subclass of {contract}.")
        if missing := sorted(getattr(variant, "__abstractmethods__", ())):
            raise UserError(f"{name} lacks {', '.join(missing)}, which every {contract} needs.")
        return variant

    def name_of(self, variant: type[Variant]) -> str:
        """The short name of a built-in variant, and module:Class for any other."""
        names = [name for name, known in self.built_in.items() if known is variant]
        return names[0] if names else f"{variant.__module__}:{variant.__qualname__}"


@dataclass(frozen=True)
class Choice:
    """Marks a config's field as holding variants, and tells pydantic how to write them out."""

    registry: Registry[Any]
    allows_auto: bool = False
    default_labels: tuple[str, ...] | None = None
    """For a field that holds several variants, those that it holds by default."""

    @property
    def holds_several(self) -> bool:
        return self.default_labels is not None

    def field(self, default: Any) -> Any:
        field: Any = Field(default=default)
        field.metadata.append(self)
        return field

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        dump = core_schema.plain_serializer_function_ser_schema(self._dump)
        return core_schema.any_schema(serialization=dump)  # building.py has checked the value

    def _dump(self, value: Any) -> Any:
        if self.default_labels is None:
            return self._dump_one(value)
        removed = {label: None for label in self.default_labels if label not in value}
        return {**{label: self._dump_one(one) for label, one in value.items()}, **removed}

    def _dump_one(self, config: VariantConfig) -> Any:
        keys = config.model_dump(exclude={"name"})
        return {self.registry.tag: config.name, **keys} if keys else config.name


def choice_of(field: FieldInfo) -> Choice | None:
    """The mark of a field that holds variants, or None for any other field."""
    return next((mark for mark in field.metadata if isinstance(mark, Choice)), None)


def section_of(field: FieldInfo) -> type[Config] | None:
    """The class of a field that is an ordinary section, or None for any other field."""
    if choice_of(field) is not None:
        return None
    if isinstance(field.default, Config):
        return type(field.default)
    annotation: Any = field.annotation
    is_config = isinstance(annotation, type(Config)) and issubclass(annotation, Config)
    return annotation if is_config else None
