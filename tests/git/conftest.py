import os
import sysconfig

import pytest

from tests.git.repos import Repo

_OUTSIDE_INFLUENCES = (
    "GIT",
    "CI",
    "PRE_COMMIT",
    "SYSTEM_PULLREQUEST",
    "BITBUCKET",
    "BUILDKITE",
    "CHANGE_",
    "TF_",
    *("BUILD_", "BRANCH_NAME", "JENKINS", "TEAMCITY", "CODEBUILD", "DRONE", "TRAVIS", "APPVEYOR"),
)


@pytest.fixture(autouse=True)
def isolated_git(tmp_path, monkeypatch):
    """Neither the user's git configuration nor the CI system that runs the tests has a say."""
    for name in list(os.environ):
        if name.startswith(_OUTSIDE_INFLUENCES):
            monkeypatch.delenv(name)
    settings = tmp_path / "gitconfig"
    settings.write_text("[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def repo(tmp_path):
    return Repo.create(tmp_path / "my repo")
