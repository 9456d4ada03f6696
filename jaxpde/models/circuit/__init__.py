"""Gene circuits (Fomekong-Nanfack et al. 2007)."""

import lazy_loader

__getattr__, _, _ = lazy_loader.attach(__name__, submodules=["datasets"])
