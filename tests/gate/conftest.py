from tests.git.conftest import isolated_git, repo  # noqa: F401
