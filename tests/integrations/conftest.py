import pytest


@pytest.fixture(autouse=True)
def _sb3_log_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SB3_LOGDIR", str(tmp_path))  # or each learn() leaves one behind
