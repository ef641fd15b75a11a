"""The default method: sparse phenotypes of co-occurring codes, split where their risks differ."""
