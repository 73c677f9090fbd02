import pytest

from .project import Project


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    try:
        yield project
        assert project.segments() == []
    finally:
        project.clean_up()
