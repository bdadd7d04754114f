"""Perdure: a durable agent runner on Temporal. With `perdure.testing`, `__init__.pyi` names the whole public API."""

import lazy_loader

# Each name is loaded on first use, since every command imports this file.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
