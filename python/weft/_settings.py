"""Turns the options of a Worker or a Context into Weft's settings, which checks them."""

import os
from collections import abc
from datetime import timedelta
from math import inf

from ._errors import InvalidArgument
from ._log import wanted_level


def encoded(text: object, name: str) -> bytes:
    if not isinstance(text, (str, bytes)):
        raise TypeError(f"{name} must be a str, not {type(text).__name__}")
    data = os.fsencode(text)
    if b"\0" in data:
        raise InvalidArgument(f"{name} must not contain a null character")
    return data


def _as_typed(value: object) -> str | bytes:
    """As it would stand in an environment variable."""
    if isinstance(value, (str, bytes)):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, timedelta):
        return f"{value // timedelta(microseconds=1)}us"
    if isinstance(value, abc.Iterable):
        return ",".join(map(str, value))
    return str(value)


def settings_for(named: abc.Mapping[str, object],
                 others: abc.Mapping[str, object] | None) -> list[tuple[bytes, bytes]]:
    """Names and values. What is None is left to the environment; what is `named` wins over the `others`."""
    chosen: dict[str, object] = {} if os.environ.get("WEFT_LOG", "").strip() else {"log": wanted_level()}
    for name, value in (*dict(others or {}).items(), *named.items()):
        if value is not None:
            chosen[str(name).strip().lower().replace("-", "_").removeprefix("weft_")] = value
    timeout = chosen.get("peer_timeout")
    if isinstance(timeout, (int, float)):
        chosen["peer_timeout"] = "inf" if timeout == inf else f"{timeout:f}s"
    return [(encoded(name, "a setting's name"), encoded(_as_typed(value), name)) for name, value in chosen.items()]
