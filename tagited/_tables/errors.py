"""What is raised when a table cannot be read as asked."""


class TableError(ValueError):
    """A table cannot be read as asked. The message names the file, the row and the cause."""


class MissingColumnError(TableError):
    """A table lacks a column that was asked for."""

    n_columns = 0  # how many columns the table has


def shorten(text: str, width: int = 60) -> str:
    """Cut a text to at most `width` characters, for a message."""
    return text if len(text) <= width else text[: width - 1] + "…"
