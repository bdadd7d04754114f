"""A rehearsal's changes to files, with real results in the place of its stand-ins."""

from collections.abc import Iterable, Mapping

from perdure.snapshots.trees import Change, Item, Trees, name_of
from perdure.store import Store

from .stand_ins import replaced


def with_real_results(store: Store, changes: Iterable[Change], texts: Mapping[str, str]) -> tuple[Trees, list[Change]]:
    """In names, links and texts. Both sides of each change are rewritten, since an earlier one has left it so."""
    rewritten: dict[str, bytes] = {}

    def rewrite(item: Item | None) -> Item | None:
        if item and item.kind == "link":
            return item._replace(value=replaced(item.value, texts))
        if not (item and item.kind == "file") or b"\0" in (content := store.snapshots.get(item.value)):
            return item
        content = replaced(content.decode(errors="surrogateescape"), texts).encode(errors="surrogateescape")
        rewritten[name := name_of(content)] = content
        return item._replace(value=name)

    in_names = {text: real.replace("/", "_").lstrip(".") or "_" for text, real in texts.items()}
    changes = [Change(replaced(path, in_names), rewrite(before), rewrite(after)) for path, before, after in changes]
    return Trees(lambda name: rewritten[name] if name in rewritten else store.snapshots.get(name)), changes
