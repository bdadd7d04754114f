from tests.web.conftest import open_tab, visit, web  # noqa: F401
