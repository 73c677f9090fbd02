"""The C core: the ring, the index tree, its lock and the window gather. `native.pyi` describes it."""
