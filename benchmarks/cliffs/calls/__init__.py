"""Every call that is measured. A new one is a line in one of these tables."""

from benchmarks.cliffs.calls import drawing, libraries, looking, schemes, taking, whole, writing

CALLS = [call for table in (drawing, taking, writing, looking, whole, schemes, libraries) for call in table.CALLS]
