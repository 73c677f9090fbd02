"""Calls whose cost follows the buffer rather than their output. See __main__.py."""
