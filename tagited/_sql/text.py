"""Pieces of SQL, in SQLGlot's own dialect. Users' text enters a query only through these."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from sqlglot import exp


def identifier(name: str) -> str:
    return exp.to_identifier(name, quoted=True).sql()


def table_name(name: str) -> str:
    """Quote each part of a name such as schema.table."""
    return ".".join(map(identifier, name.split(".")))


def literal(value: Any) -> str:
    """Return a quoted string, or a Python or NumPy number with all its digits."""
    if isinstance(value, str):
        return exp.Literal.string(value).sql()
    return repr(np.asarray(value).item())


def literals(values: Iterable[Any]) -> str:
    """Return a list in parentheses, as IN and VALUES take it."""
    return f"({', '.join(map(literal, values))})"


def double(expression: Any) -> str:
    return f"CAST({expression} AS DOUBLE)"


class CommonTables(list[str]):
    """The common table expressions of a query, in order."""

    def __init__(self, dialect: str) -> None:
        self.dialect = dialect

    def add(self, name: str, *selects: str) -> str:
        """Add the union of some SELECTs, and return its name, which has the prefix tagited_."""
        self.append(f"tagited_{name} AS ({' UNION ALL '.join(selects)})")
        return f"tagited_{name}"

    def add_values(self, name: str, rows: Iterable[Iterable[Any]], **blank: Any) -> str:
        """Add a table of constants, and return its name.

        VALUES cannot be empty, so the table starts with the row `blank`, which must affect no
        result. Its keys name the columns, and a float in it makes its column DOUBLE.
        """
        values = ", ".join(map(literals, [blank.values(), *rows]))
        table = f"(VALUES {values})"
        names = [f"column{n + 1}" for n in range(len(blank))]  # as SQLite calls them
        if self.dialect != "sqlite":
            table += f" AS tagited_{name}_values({', '.join(names)})"
        columns = (
            f"{double(given) if isinstance(blank[column], float) else given} AS {column}"
            for given, column in zip(names, blank, strict=True)
        )
        return self.add(name, f"SELECT {', '.join(columns)} FROM {table}")
