"""A model as one SQL query. SQLGlot quotes every name and code, and translates the dialect."""

from .query import write_query
from .tables import Tables
