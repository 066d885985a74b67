"""A folder's images, held in memory so that its layout can be studied without going back to the disk."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from nestling.core.labels.references import looks_like_image

Parts = tuple[str, ...]


@dataclass(eq=False)
class Folder:
    """Only folders with an image somewhere inside are kept."""

    parts: Parts = ()
    images: list[str] = field(default_factory=list)
    children: dict[str, "Folder"] = field(default_factory=dict)
    size: int = 0
    """The images here and below."""

    @classmethod
    def of(cls, files: Iterable[Parts]) -> "Folder":
        root = cls()
        for parts in files:
            if looks_like_image(parts[-1]):
                folder = root
                folder.size += 1
                for name in parts[:-1]:
                    if name not in folder.children:
                        folder.children[name] = cls((*folder.parts, name))
                    folder = folder.children[name]
                    folder.size += 1
                folder.images.append(parts[-1])
        return root

    @property
    def name(self) -> str:
        return self.parts[-1] if self.parts else ""

    @property
    def path(self) -> str:
        return "/".join(self.parts)

    @property
    def folders(self) -> list["Folder"]:
        return list(self.children.values())

    @property
    def is_flat(self) -> bool:
        """Whether it holds images of its own, beyond a cover picture or two beside its folders."""
        return not self.children or (len(self.images) > 2 and 10 * len(self.images) >= self.size)

    def files(self) -> Iterator[Parts]:
        yield from ((*self.parts, name) for name in self.images)
        for child in self.children.values():
            yield from child.files()
