"""The cache folder, which lives in `system/` since `loading/` needs it too."""

from ..system.cache import built_once, cache_folder, digest

__all__ = ["built_once", "cache_folder", "digest"]
