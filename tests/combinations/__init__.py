import pytest

pytest.register_assert_rewrite(
    *(f"{__name__}.{name}" for name in ("helpers", "layouts", "learners", "running", "samplers", "sources", "twin"))
)
