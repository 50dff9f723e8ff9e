"""Frozen, validated records, and the messages for what is wrong with one."""

import hashlib
import json
import re
from collections.abc import Collection
from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from slidebag.errors import SlidebagError, unknown

Share = Annotated[float, Field(gt=0, lt=1)]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def slug(*words: object) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "-", "-".join(str(word) for word in words if word is not None))[:80]


class Strict(BaseModel):
    """A frozen record that answers an unknown key with the nearest known one."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        given = data if isinstance(data, dict) else {}
        if strangers := [key for key in given if key not in cls.known_keys()]:
            raise ValueError(" ".join(unknown("key", key, cls.known_keys()) for key in strangers))
        return data

    @classmethod
    @cache
    def known_keys(cls) -> Collection[str]:
        return dict.fromkeys(field.alias or name for name, field in cls.model_fields.items())


def validated[Model: BaseModel](model: type[Model], data: Any, where: str) -> Model:
    """`data` as a `model`, or an error with one line for each thing wrong."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise SlidebagError("\n".join(dict.fromkeys(_explain(item, where) for item in error.errors()))) from error


def _explain(error: Any, where: str) -> str:
    parts = [str(part) for part in error["loc"] if not re.search(r"[\[\]]|^constrained-", str(part))]
    place = f"{where}: {'.'.join(parts)}" if parts else where
    if error["type"] == "literal_error":
        choices = re.findall(r"'(.*?)'", error["ctx"]["expected"])
        return f"{place}: {unknown('name', error['input'], choices)}"
    if error["type"] == "value_error":
        return f"{place}: {error['ctx']['error']}"
    if error["type"] == "missing":
        return f"{place}: this key is required."
    return f"{place}: {error['msg'].lower()}, but is {error['input']!r}."
