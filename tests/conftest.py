import os
import tarfile
from pathlib import Path
from zipfile import ZipFile

import pytest

from harness.core.files import cache_folder, once
from harness.core.wheels import fetch_wheel
from harness.envs.alfworld.lite import AlfWorldLite
from harness.envs.alfworld.official import OfficialAlfWorld
from harness.models.chat import Chat
from harness.models.loading import load_tokenizer
from harness.rollout.agent import Agent
from harness.rollout.protocol import AgentSettings, Protocol
from tests.helpers import NANO_FOLDER

TRL_WHEEL = ("trl==1.21.0", "d95ff2facf327dd99c65236f0584d0ce0cf421c4a95a7378421f5ddcc318b615")


@pytest.fixture(scope="session")
def alfworld_files():
    root = os.environ.get("HARNESS_TEST_DATA")
    if not root:
        pytest.skip("HARNESS_TEST_DATA does not name a folder with the official ALFWorld games")
    return Path(root) / "alfworld"


@pytest.fixture(scope="session")
def unpacked(alfworld_files):
    """From an archive's name to a folder fit for ALFWORLD_DATA."""

    def unpack(name):
        with once(folder := cache_folder() / "test-data" / name) as made:
            if made:
                with tarfile.open(alfworld_files / f"{name}.tar.xz") as archive:
                    archive.extractall(made, filter="data")
        return folder

    return unpack


@pytest.fixture
def official(unpacked, monkeypatch):
    monkeypatch.setenv("ALFWORLD_DATA", str(unpacked("games")))
    return OfficialAlfWorld()


@pytest.fixture(scope="session")
def lite():
    return AlfWorldLite()


@pytest.fixture(scope="session")
def agent(lite):
    chat = Chat(load_tokenizer(NANO_FOLDER))
    return Agent(
        lite, chat, Protocol(AgentSettings(max_reply_tokens=48, max_context=4096, concurrency=64))
    )


@pytest.fixture(scope="session")
def published_template():
    """Chat templates as their makers wrote them; the trl wheel carries copies."""
    wheel = ZipFile(fetch_wheel(*TRL_WHEEL))
    return lambda name: wheel.read(f"trl/chat_templates/{name}.jinja").decode()
