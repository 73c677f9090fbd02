"""Minari's datasets. Of these modules only `places` can be imported without the extra."""
