"""Reads environment variables. Case and surrounding blanks do not matter, and an unknown value is an error."""

import os

_ON, _OFF = ("1", "true", "on", "yes", "y"), ("0", "false", "off", "no", "n")


def text_of(variable: str) -> str:
    return os.environ.get(variable, "").strip()


def as_switch(text: str) -> bool | None:
    """None if it is no word for on or off."""
    return True if text.lower() in _ON else False if text.lower() in _OFF else None


def is_switched_on(variable: str, default: bool = False) -> bool:
    text = text_of(variable)
    state = as_switch(text) if text else default
    if state is None:
        raise ValueError(f"{variable} is {text!r}; expected 1 or 0")
    return state


def choice_of(variable: str, *choices: str) -> str | None:
    """None if it is not set."""
    text = text_of(variable)
    if text and text.lower() not in choices:
        raise ValueError(f"{variable} is {text!r}; expected one of {', '.join(choices)}")
    return text.lower() or None
