"""Teams of agents on one local llama.cpp model, with each prompt read once.

The names exported here and by `hotseat.testing` are public. Every other module is internal.
"""

import lazy_loader

# The exports are listed in __init__.pyi and imported on first use, to keep start-up instant.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
