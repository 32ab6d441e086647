from tests.support.browser import console

__all__ = ["console"]
