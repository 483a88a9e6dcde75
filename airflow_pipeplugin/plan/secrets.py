"""Keeps credentials out of the plan, which is stored with each run and shown in Airflow."""

import re

_SECRET_NAME = re.compile(
    r"passw(or)?d|secret|credential|authorization|^token$|(api|access|auth|hf|private|session)[-_]?(key|token)", re.I
)
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*):[^/\s]*@")
_WEB_USER = re.compile(r"(https?://)[^/:@\s]+@")  # without a password it is a token; in other URLs, a connection's id
_URL_TOKEN = re.compile(r"([?&][\w-]{0,30}(?:sig|signature|token|key|password|credential)=)[^&\s'\"]+", re.I)
_PASSWORD_SETTING = re.compile(r"\b((?:password|pwd)=)[^&;\s'\"]+", re.I)  # as in a database's connection string


def is_secret(name: object, value: object) -> bool:
    """Whether an argument, a field or a dict's entry is a credential, judged by its name."""
    return isinstance(name, str) and isinstance(value, (str, bytes)) and bool(_SECRET_NAME.search(name))


def redact(text: str) -> str:
    """The text without the password, token or signature of any URL or connection string in it."""
    if "://" in text:
        text = _URL_PASSWORD.sub(r"\1:***@", text)
        text = _WEB_USER.sub(r"\1***@", text)
        text = _URL_TOKEN.sub(r"\1***", text)
    return _PASSWORD_SETTING.sub(r"\1***", text) if "=" in text else text
