"""The exceptions that the library's failures become."""


class Error(Exception):
    """`line` and `column` are the place in the program's text, counted from 1; 0 when there is none."""

    def __init__(self, message: str, line: int = 0, column: int = 0, source: str = "") -> None:
        super().__init__(message)
        self.message, self.line, self.column, self.source = message, line, column, source

    def __str__(self) -> str:
        return f"{self.source}:{self.line}:{self.column}: {self.message}" if self.line else self.message


class ProgramError(Error, ValueError):
    """A wrong or unsupported program, input or option, or a run-time check that failed."""


class UnsupportedError(ProgramError):
    """A valid program that is outside the language or past a stated limit."""


class DeviceError(Error, RuntimeError):
    """A device is missing, out of memory or lost, or its compiler failed."""


class MismatchError(Error):
    """Results differ from the reference interpreter's."""
