"""The default method: sparse phenotypes of codes that meet, split where their risks differ."""
