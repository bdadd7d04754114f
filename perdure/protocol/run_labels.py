"""Labels: short facts about a run, such as its customer. They are set at its start, and never shown to the model."""

import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import AfterValidator

from perdure.errors import PerdureError

from .limits import MAX_LABEL_CHARS, MAX_LABELS

OWN_LABELS = {"batch", "schedule", "trigger"}
"""Those that Perdure sets."""


def check_label_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][\w.-]{0,62}", name, re.ASCII):
        raise ValueError(f"the label name {name[:70]!r} must be a letter, then up to 62 letters, digits, _ . or -")
    return name


def check_labels(labels: dict[str, str]) -> dict[str, str]:
    if len(labels) > MAX_LABELS:
        raise ValueError(f"there are {len(labels)} labels, and the most is {MAX_LABELS}")
    for name, value in labels.items():
        check_label_name(name)
        if not (isinstance(value, str) and 0 < len(value) <= MAX_LABEL_CHARS and value.isprintable()):
            raise ValueError(f"the label {name} must be a text of 1 to {MAX_LABEL_CHARS} printable characters")
    return labels


Labels = Annotated[dict[str, str], AfterValidator(check_labels)]


def labels_from(pairs: Iterable[str]) -> dict[str, str]:
    """As a command line or a query gives them."""
    labels: dict[str, str] = {}
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not equals or labels.setdefault(name, value) != value:
            raise PerdureError(f"A label is KEY=VALUE, with one value for each key. Look at {name[:70]!r}.")
    return labels
