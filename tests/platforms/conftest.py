import pytest

from tests.support.client import Place
from tests.support.model_server import ModelServer
from tests.support.repository import make_repository, write_files


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def place(tmp_path, model):
    """A repository with an uncommitted change, in a folder whose name a shell would split."""
    place = Place(tmp_path / "a é", **model.environment("openai-chat"))
    make_repository(place.project, {"café.py": "price = 1\n", "notes.txt": "one\r\ntwo\r\n"})
    write_files(place.project, {"café.py": "price = 'é' / 0\n"})
    return place
