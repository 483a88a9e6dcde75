"""What can go wrong with stored state."""


class FencedError(RuntimeError):
    """A newer attempt has taken over, so nothing more that this one commits will count."""


class DamagedError(ValueError):
    """Stored bytes are cut short or do not match their checksum."""


class FormatError(RuntimeError):
    """Stored bytes are whole, but this program may not or cannot read them."""

    @classmethod
    def newer(cls, what: str, found: int, known: int) -> FormatError:
        return cls(
            f"{what} has format version {found}, and this release reads up to version {known}. "
            "Upgrade airflow-pipeplugin."
        )


class UnstorableError(TypeError):
    """A value holds something that the codec does not store."""


class DeltaOrderError(ValueError):
    """A delta is missing, repeated or out of order."""


class StorageError(OSError):
    """A store keeps failing, or cannot keep commits exact."""


class NoRangesError(StorageError):
    """A web server sends the whole file when it is asked for a part."""
