"""The types that the codec stores beyond scalars and plain containers. Each module here registers a library's."""
