from tests.rehearsal.shop import shop  # noqa: F401
