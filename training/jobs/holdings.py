"""What the cache has of images whose hashes are learnt one at a time, as they are fetched."""

import threading

from nestling.aws.image_cache import ImageCache


class Holdings:
    """The sets hold hashes. Any number of threads may look images up."""

    def __init__(self, cache: ImageCache) -> None:
        self.stored: set[str] = set()
        self.embedded: set[str] = set()
        self.patched: set[str] = set()
        self._cache, self._lock = cache, threading.Lock()
        self._read: set[str] = set()
        self._has_all = False

    def look_up(self, sha256: str) -> None:
        """After it, the sets are right about this image."""
        with self._lock:
            if self._has_all:
                return
            shards = self._cache.index.shards_of([sha256])
            part = self._cache.within(None if shards is None else shards - self._read)
            self.stored.update(image.sha256 for image in part.images())
            self.embedded.update(part.embedded())
            self.patched.update(part.patches())
            self._read.update(shards or ())
            self._has_all = shards is None
