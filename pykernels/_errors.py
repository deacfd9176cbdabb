"""The package's own exception."""


class UnsupportedError(TypeError):
    """A type, or a combination of types, that the function does not take."""

    __module__ = "pykernels"
