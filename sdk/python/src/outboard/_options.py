"""A box's options, and the `outboard.yaml` that they stand for."""

import difflib
import json
import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any, Literal, TypeAlias, TypedDict

from ._errors import ConfigError
from ._values import Json

StrPath: TypeAlias = str | os.PathLike[str]
Size: TypeAlias = str | int
Time: TypeAlias = str | float | timedelta
Section: TypeAlias = Mapping[str, Any]


class TopOptions(TypedDict, total=False):
    model: str
    models: Sequence[str]
    sandbox: Literal["native", "docker", "podman", "vm", "ssh", "kubernetes", "wasm"] | Section
    profiles: Section
    permissions: Section
    secrets: Section
    limits: Section
    prices: Section
    proxy: Section
    code_mode: bool
    mcp: Section
    functions: Section


class SandboxOptions(TypedDict, total=False):
    image: str
    setup: str | Sequence[str] | Section
    desktop: bool | str
    runtime: str
    accel: Literal["kvm", "emulated"]
    host: str
    kubernetes: Section
    read_only: bool
    cpus: float
    pids: int
    disk: Size
    disk_throughput: Size
    timeout: Time
    max_parallel: int
    idle: Time
    timezone: str
    env: Mapping[str, str]
    hide: Sequence[str]
    ignored_limit: Size
    workspace: Literal["rw", "ro"]
    volumes: Sequence[str]
    caches: Sequence[str]
    cache_expiry: Time
    network: Section
    security: Section


class Options(TopOptions, SandboxOptions, total=False):
    """The keys of `outboard.yaml`, with those of its `sandbox` beside them."""

    memory: Size | Section
    """A size is `sandbox.memory`. A mapping is the settings of shared memory."""
    allowed_hosts: Sequence[str | Section]
    """Short for `network={"allowed_hosts": ...}`."""


def settings(options: Mapping[str, Any]) -> Json:
    """The server checks the values, as it does a file's."""
    result: Json = {}
    for name, value in options.items():
        place = _place(name, value)
        if value is not None:
            _put(result, place, _plain(name, value))
    return result


def merged(lower: Json, upper: Json) -> Json:
    result = dict(lower)
    for key, value in upper.items():
        both = isinstance(value, dict) and isinstance(lower.get(key), dict)
        result[key] = merged(lower[key], value) if both else value
    return result


def _place(name: str, value: object) -> list[str]:
    if name == "sandbox" and not isinstance(value, Mapping):
        return ["sandbox", "type"]
    if name == "memory":
        return ["memory"] if isinstance(value, Mapping) else ["sandbox", "memory"]
    if name == "allowed_hosts":
        return ["sandbox", "network", name]
    if name in SandboxOptions.__optional_keys__:
        return ["sandbox", name]
    if name in TopOptions.__optional_keys__:
        return [name]
    near = difflib.get_close_matches(name, Options.__optional_keys__, 1)
    raise ConfigError(
        f"there is no option {name}" + "".join(f"; did you mean {it}?" for it in near)
    )


def _put(tree: Json, place: list[str], value: object) -> None:
    for key in place[:-1]:
        tree = tree.setdefault(key, {})
        if not isinstance(tree, dict):
            raise ConfigError(f"{key} must be a mapping")
    if place[-1] not in tree:
        tree[place[-1]] = value
    elif isinstance(value, dict):
        for key, inner in value.items():
            _put(tree, [place[-1], key], inner)
    else:
        raise ConfigError(f"{place[-1]} is given twice")


def _plain(name: str, value: object) -> Any:
    def convert(it: object) -> object:
        if isinstance(it, timedelta):
            return f"{it // timedelta(milliseconds=1)}ms"
        if isinstance(it, os.PathLike):
            return os.fsdecode(it)
        if isinstance(it, Mapping):
            return dict(it)
        if isinstance(it, set | frozenset):
            return sorted(it)
        raise TypeError(f"it cannot hold a {type(it).__name__}")

    try:
        # As UTF-8, which refuses what is no text.
        return json.loads(
            json.dumps(value, default=convert, allow_nan=False, ensure_ascii=False).encode()
        )
    except (TypeError, ValueError) as error:
        raise ConfigError(f"the option {name} is wrong: {error}") from None


def as_yaml(settings: Json) -> str:
    """On one line. YAML has no surrogate pairs, so only what it would misread is escaped."""
    text = json.dumps(settings, ensure_ascii=False)
    return text.translate({code: f"\\u{code:04x}" for code in _UNPRINTABLE})


_UNPRINTABLE = [*range(0x7F, 0xA0), 0x2028, 0x2029, 0xFEFF, 0xFFFE, 0xFFFF]
