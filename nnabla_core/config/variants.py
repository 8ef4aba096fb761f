"""Variants: classes that settings choose by a short name or by module:Class."""

from __future__ import annotations

import sys
from abc import ABC
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Optional, TypeVar

from pydantic import ConfigDict, Field, create_model
from pydantic.fields import FieldInfo
from pydantic_core import core_schema

from nnabla_core.config.merge import (
    Layer,
    Merge,
    MergeRule,
    Origin,
    Setting,
    by_key,
    default_setting,
    inner_settings,
    key_names,
    nearest_key,
    typed,
)
from nnabla_core.config.schema import Config
from nnabla_core.config.trust import Code, import_user_module, is_users_own, trusted_module
from nnabla_core.errors import UserError

AUTO = "auto"


class VariantConfig(Config):
    """The settings of one variant. Subclass it as `Config`, inside the variant's class."""

    variant: ClassVar[Optional[type[Variant]]] = None
    """The class that these settings belong to."""

    name: str = ""
    """The variant's short name, or module:Class."""

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)  # the keys of a user's variant may hold lists


class PendingConfig(VariantConfig):
    """Settings whose class is not at hand: `auto`, or a module that only a run's files name."""

    model_config = ConfigDict(extra="allow")

    name: Code[str] = ""
    """auto, or module:Class."""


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
    """The variants of one kind: their contract, and the built-in ones by short name."""

    def __init__(self, kind: str, contract: Any, built_in: Mapping[str, type[V]]) -> None:
        self.kind = kind
        self.contract = contract
        self.built_in = dict(built_in)

    def field(self, default: str, /, **keys: Any) -> Any:
        """A config's field that holds one variant. `keys` change the default one's settings.

        With the default `auto`, the code chooses later, by `resolved`.
        """
        model = PendingConfig if default == AUTO else self.built_in[default].Config
        config = model(name=default, **keys)
        return _field(config, OneVariant(self, config))

    def fields(self, *defaults: str) -> Any:
        """A config's field that holds any number of variants, each under a label."""
        chosen = {name: self.built_in[name].Config(name=name) for name in defaults}
        return _field(chosen, LabelledVariants(self, defaults))

    def build(self, config: VariantConfig, /, *arguments: Any, **options: Any) -> V:
        """Make the variant that `config` chooses. Its constructor gets `config` first."""
        config = self.resolved(config)
        return self[config](config, *arguments, **options)

    def resolved(self, config: VariantConfig, default: str | None = None) -> VariantConfig:
        """The checked settings of a variant, with `default` in place of `auto`."""
        if not isinstance(config, PendingConfig):
            return config
        name = default if config.name == AUTO and default else config.name
        model = self[name].Config
        merge = Merge(model)
        layer = Layer(config, Origin.PROGRAM, f"The {self.kind}'s settings")
        keys = [key for key in layer.setting().members() if key.path != ("name",)]
        values = OneVariant(self).section(merge, f"{self.kind}.", name, model, keys)
        return merge.validated(model, f"{self.kind}.", {**values, "name": name})

    def __getitem__(self, chosen: VariantConfig | str) -> type[V]:
        """The class of a variant, from its settings or its name. This imports nothing."""
        variant = getattr(chosen, "variant", None) or self.find(str(chosen))
        if variant is None:
            trusted_module(str(chosen).partition(":")[0], f"the {self.kind} {chosen}")
            raise UserError(
                f"The {self.kind} {chosen} was defined inside a function, so its name does not "
                "lead to it. Give the class itself, or define it at the top of a module."
            )
        return variant

    def find(self, name: str) -> type[V] | None:
        """The class of this name, or None if its module is not imported."""
        module_name, colon, class_name = name.partition(":")
        if not colon:
            if name not in self.built_in:
                raise UserError(
                    f"There is no {self.kind} '{name}'. Choose {', '.join(self.built_in)} or "
                    "your own module:Class."
                )
            return self.built_in[name]
        module = sys.modules.get(module_name)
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


def _field(default: Any, rule: MergeRule) -> Any:
    field: Any = Field(default=default, validate_default=True)
    field.metadata.append(rule)
    return field


@dataclass(frozen=True, eq=False)
class OneVariant(MergeRule):
    """The rule of a field that holds a variant: how it is merged, validated and written."""

    registry: Registry[Any]
    default: VariantConfig | None = None

    @property
    def allows_auto(self) -> bool:
        return self.default is not None and self.default.name == AUTO

    def key_names(self, key: str) -> Iterator[str]:
        yield key
        for variant in self.registry.built_in.values():
            yield from key_names(variant.Config, f"{key}.")

    def merged(self, merge: Merge, key: str, field: FieldInfo, settings: list[Setting]) -> Any:
        return self.chosen(merge, key, [default_setting(field), *settings])

    def chosen(self, merge: Merge, key: str, settings: list[Setting]) -> dict[str, Any]:
        """The variant that the settings name last, under `name`, and the values of its keys."""
        name = self._name([s for s in _names_and_keys(settings) if not s.path][-1].value)
        settings = [self._without_foreign_defaults(setting, name) for setting in settings]
        naming: list[Setting] = []  # the settings that agree on the latest name
        keys: list[Setting] = []
        outdated = 0  # how many of the keys were written for an earlier choice
        for setting in _names_and_keys(settings):
            if setting.path:
                keys.append(setting)
            elif naming and self._name(setting.value) == self._name(naming[0].value):
                naming.append(setting)
            else:
                naming = [setting]
                outdated = sum(earlier.layer is not setting.layer for earlier in keys)
        try:
            variant = self._class(name, naming)
        except UserError as error:
            raise UserError(f"{naming[-1].place}: {key}: {error}") from None

        # A key that was written for an earlier choice is kept only if this variant has it too.
        model = PendingConfig if variant is None else variant.Config
        carried = [k for k in keys[:outdated] if self._takes(name, model, k.path[0])]
        values = self.section(merge, f"{key}.", name, model, [*carried, *keys[outdated:]])
        is_own_class = variant is not None and self.registry.name_of(variant) == name
        return {**values, "name": variant if is_own_class else name}

    def section(
        self, merge: Merge, prefix: str, name: str, model: type[VariantConfig], keys: list[Setting]
    ) -> dict[str, Any]:
        """The merged values of the keys of the variant `name`. Any other key is refused."""
        for key, settings in by_key(keys).items():
            if not self._takes(name, model, key):
                merge.refuse_old_key(prefix + key, settings[0])
                start = f"{settings[0].place}: {prefix}{key} does not apply to {name}"
                raise UserError(start + self._advice(model, key))
        if model is not PendingConfig:
            return merge.section(model, prefix, keys)
        # Without its class, a key is read as the built-in variants would read it.
        values = {}
        for key, settings in by_key(keys).items():
            merge.note(prefix + key, settings)
            fields = list(self._owners(key).values())
            values[key] = typed(settings[-1].value, fields[-1].annotation if fields else Any)
        return values

    def _name(self, value: Any) -> str:
        """A variant's name, from a name in any letter case, a class, or its settings."""
        if isinstance(value, VariantConfig):
            return value.name or self._name(value.variant)
        if isinstance(value, type):
            return self.registry.name_of(value)
        name = "null" if value is None else str(value)
        name = name if ":" in name else name.lower()
        is_blank = name in ("null", "none") and name not in self.registry.built_in
        return AUTO if is_blank and self.allows_auto else name

    def _without_foreign_defaults(self, setting: Setting, name: str) -> Setting:
        """If the setting holds another variant's config, drop that config's default values."""
        config = setting.value
        if setting.path or not isinstance(config, VariantConfig) or self._name(config) == name:
            return setting
        kept = {key: value for key, value in config if key in config.model_fields_set}
        return replace(setting, value={**kept, "name": self._name(config)}, is_from_config=True)

    def _class(self, name: str, naming: list[Setting]) -> type[Variant] | None:
        """The class that was named; None for auto, and for a module that may not be imported."""
        for setting in reversed(naming):
            given = getattr(setting.value, "variant", setting.value)
            if isinstance(given, type):
                return self.registry.checked(given)
        if name == AUTO and self.allows_auto:
            return None
        if ":" in name and any(map(is_users_own, naming)):
            import_user_module(name.partition(":")[0])
        return self.registry.find(name)

    def _owners(self, key: str) -> dict[str, FieldInfo]:
        """The built-in variants that have a key, each with its field."""
        fields = {name: v.Config.model_fields for name, v in self.registry.built_in.items()}
        return {name: own[key] for name, own in fields.items() if key in own}

    def _takes(self, name: str, model: type[VariantConfig], key: str) -> bool:
        if model is PendingConfig:
            return name != AUTO or bool(self._owners(key))
        return key in model.model_fields

    def _advice(self, model: type[VariantConfig], key: str) -> str:
        own = [name for name in model.model_fields if name != "name"]
        if self._owners(key):
            return f"; it is a key of {' and '.join(self._owners(key))}. Remove it."
        if nearest := nearest_key(key, own):
            return f". Did you mean '{nearest}'?"
        if own:
            return f", whose keys are {', '.join(own)}."
        return f". See --help for the keys of each {self.registry.kind}."

    # Validation: a union of the built-in variants' configs, discriminated by `name`.

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        built_in = self.registry.built_in
        choices = {f"<{name}>": handler.generate_schema(v.Config) for name, v in built_in.items()}
        choices["<other>"] = core_schema.no_info_plain_validator_function(self._validate_other)

        def tag(value: Any) -> str:
            own = f"<{value['name']}>" if isinstance(value, dict) else None
            return own if own in choices else "<other>"

        return core_schema.no_info_before_validator_function(
            self._with_name,
            core_schema.tagged_union_schema(choices, tag),
            serialization=core_schema.plain_serializer_function_ser_schema(self.dump),
        )

    def _with_name(self, value: Any) -> Any:
        """A constructor may be given a name, a class, a config, or keys of the default variant."""
        if isinstance(value, VariantConfig):
            return value if value.name else value.model_copy(update={"name": self._name(value)})
        if not isinstance(value, Mapping):
            value = {"name": value}
        if "name" not in value and self.default is not None:
            return {**dict(self.default), **value}
        name = self._name(value.get("name"))
        is_own_class = isinstance(value.get("name"), type) and ":" in name
        return value if is_own_class else {**value, "name": name}

    def _validate_other(self, value: Any) -> VariantConfig:
        """The config of auto, or of a variant of the user's."""
        if isinstance(value, VariantConfig):
            return value
        name = self._name(value["name"])
        variant = self._class(name, [Layer(value["name"], Origin.PROGRAM).setting()])
        model = PendingConfig if variant is None else variant.Config
        return model.model_validate({**value, "name": name})

    def dump(self, config: VariantConfig) -> Any:
        """A variant as config.yaml has it: its name and its keys, or its name alone."""
        keys = config.model_dump(exclude={"name"})
        return {"name": config.name, **keys} if keys else config.name


def _names_and_keys(settings: list[Setting]) -> Iterator[Setting]:
    """The settings of a variant's field. Those that name a variant have no path."""
    for setting in settings:
        is_config = isinstance(setting.value, VariantConfig)
        if not setting.path and (is_config or not setting.holds_keys):
            yield setting
        members = sorted(inner_settings([setting]), key=lambda member: member.path != ("name",))
        for member in members:
            if member.path != ("name",):
                yield member
            elif not is_config:
                yield replace(member, path=())


@dataclass(frozen=True, eq=False)
class LabelledVariants(MergeRule):
    """The rule of a field that holds several variants, each under a label. null removes one."""

    registry: Registry[Any]
    default_labels: tuple[str, ...]

    def key_names(self, key: str) -> Iterator[str]:
        yield key
        for label, variant in self.registry.built_in.items():
            yield from key_names(variant.Config, f"{key}.{label}.")

    def merged(self, merge: Merge, key: str, field: FieldInfo, settings: list[Setting]) -> Any:
        members: dict[str, list[Setting]] = {}
        for setting in (default_setting(field), *settings):
            if not (setting.path or setting.holds_keys or setting.value is None):
                raise UserError(
                    f"{setting.place}: '{key}' holds several variants, so give this one a label: "
                    f"{key}.mine={setting.value}."
                )
            if not setting.path and (setting.is_complete or setting.value is None):
                members.clear()
            for member in inner_settings([setting]):
                label, *rest = member.path
                if not rest and member.value is None:
                    members.pop(label, None)
                else:
                    members.setdefault(label, []).append(replace(member, path=tuple(rest)))
        values = {}
        for label, own in members.items():
            if all(setting.path for setting in _names_and_keys(own)):  # the label is the name
                own.insert(0, replace(own[0], path=(), value=label))
            values[label] = OneVariant(self.registry).chosen(merge, f"{key}.{label}", own)
        return values

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        variant = OneVariant(self.registry).__get_pydantic_core_schema__(source, handler)
        return core_schema.no_info_before_validator_function(
            self._with_names,
            core_schema.dict_schema(core_schema.str_schema(), variant),
            serialization=core_schema.plain_serializer_function_ser_schema(self._dump),
        )

    def _with_names(self, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values  # for pydantic to refuse
        return {
            label: {"name": label, **value} if isinstance(value, Mapping) else value
            for label, value in values.items()
            if value is not None
        }

    def _dump(self, configs: Mapping[str, VariantConfig]) -> Any:
        kept = {label: OneVariant(self.registry).dump(one) for label, one in configs.items()}
        return {**kept, **{label: None for label in self.default_labels if label not in kept}}
