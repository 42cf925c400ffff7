import uuid

import pytest

from recordkit.storage import network
from tests.needs import need_module
from tests.storage.hub_server import HubServer
from tests.storage.servers import S3_ENVIRONMENT, WebServer, moto_server


@pytest.fixture(autouse=True)
def quick_retries_and_dummy_credentials(monkeypatch):
    monkeypatch.setattr(network, "FIRST_PAUSE", 0.0005)
    monkeypatch.setattr(network, "_has_answered", set())
    for name, value in S3_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def web():
    with WebServer() as server:
        yield server


@pytest.fixture
def other_web():
    with WebServer() as server:
        yield server


@pytest.fixture
def hub(web):
    need_module("huggingface_hub")
    with HubServer(web) as server:
        yield server


@pytest.fixture(scope="session")
def s3_options():
    need_module("s3fs")
    with moto_server() as url:
        yield {"endpoint_url": url}


@pytest.fixture
def s3_folder():
    return f"s3://bucket/{uuid.uuid4().hex}"
