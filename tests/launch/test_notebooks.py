"""Cells in a real Jupyter kernel."""

import textwrap
import uuid

import pytest
from jupyter_client import manager

from tests.cli.project import PATIENCE, ROOT
from tests.rows import files_of

SETTING_UP = """
    import time
    import shm_replay as sr
    from shm_replay.launch import run

    def collect(context):
        context.buffers["main"].writer().extend(x=range(COUNT))
        breakpoint()
        print("the worker says", COUNT)
        while STAYS and not context.stopping:
            time.sleep(0.01)

    buffers = {"main": {"capacity": 100, "fields": {"x": "int64"}}}
    config = {"name": NAME, "buffers": buffers, "samplers": [{"target": collect}]}
"""


class Notebook:
    def __init__(self, kernel, client):
        self.kernel, self.client, self.name = kernel, client, f"test-{uuid.uuid4().hex[:12]}"

    def cell(self, code, on_text=lambda text: None):
        """What it printed, and the name of what it raised."""
        texts = []

        def hear(message):
            if message["msg_type"] == "stream":
                texts.append(message["content"]["text"])
                on_text(texts[-1])

        reply = self.client.execute_interactive(textwrap.dedent(code), output_hook=hear, timeout=PATIENCE)
        return "".join(texts), reply["content"].get("ename")


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    for name, value in {"PYTHONPATH": ROOT, "IPYTHONDIR": tmp_path, "JUPYTER_RUNTIME_DIR": tmp_path}.items():
        monkeypatch.setenv(name, str(value))
    kernel, client = manager.start_new_kernel(startup_timeout=PATIENCE, cwd=str(tmp_path))
    notebook = Notebook(kernel, client)
    try:
        assert notebook.cell(f"NAME = {notebook.name!r}") == ("", None)
        yield notebook
    finally:
        client.stop_channels()
        kernel.shutdown_kernel()
    assert not files_of(notebook.name)


def test_a_cell_runs_its_functions_again_and_can_be_interrupted(notebook):
    assert notebook.cell(SETTING_UP) == ("", None)
    for count in (3, 5):
        text, error = notebook.cell(f"COUNT, STAYS = {count}, False; print('steps', run(config).steps)")
        assert error is None, text
        assert f"the worker says {count}\n" in text
        assert f"steps {count}\n" in text
        assert "goes on without its debugger" in text

    def interrupt(text):
        if "the worker says" in text:
            notebook.kernel.interrupt_kernel()

    text, error = notebook.cell("STAYS = True; run(config)", interrupt)
    assert (error, "stopping: interrupted" in text) == ("KeyboardInterrupt", True)
    assert not files_of(notebook.name)


def test_a_cells_definitions_pickle_in_the_worker_and_show_in_its_traceback(notebook):
    cell = """
        import pickle
        class Model: pass
        def failing(context, model):
            pickle.dumps([model, failing])
            raise ValueError("on " + "purpose")
        run(config, {"samplers.0.target": failing, "args.model": Model()})
    """
    assert notebook.cell(SETTING_UP) == ("", None)
    text, error = notebook.cell(cell)
    assert (error, 'raise ValueError("on " + "purpose")' in text) == ("ReplayError", True), text


def test_a_cell_that_makes_a_manager_can_be_run_twice(notebook):
    cell = """
        import shm_replay as sr
        manager = sr.Manager(NAME, replace=True)
        writer = manager.create("b", {"x": sr.Field("int64")}, capacity=9).writer()
        writer.add(x=1)
        print(len(sr.attach(f"{NAME}/b")))
    """
    assert notebook.cell(cell) == notebook.cell(cell) == ("1\n", None)
    assert notebook.cell("sr.Manager(NAME)") == ("", "NameInUse")
    assert notebook.cell("manager.close()") == ("", None)
