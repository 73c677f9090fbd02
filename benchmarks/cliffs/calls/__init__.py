"""Every call that is measured. A new one is a line in one of these tables."""

from benchmarks.cliffs.calls import drawing, editing, libraries, looking, on_disk, schemes, taking, whole, writing

_TABLES = drawing, taking, writing, editing, looking, on_disk, whole, schemes, libraries
CALLS = [call for table in _TABLES for call in table.CALLS]
