"""Items that are encoded once, and found by key."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lsplm_spark.errors import InputError
from lsplm_spark.features.column import Column, Kind
from lsplm_spark.features.encoder import Encoder, match_names
from lsplm_spark.features.records import arrays_of, names_in, sliceable
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.shelf import Shelf, check_keys
from lsplm_spark.model.sides import Sides

log = logging.getLogger(__name__)


class Catalogue:
    """Made by `Scorer.catalogue`. Threads can share it, and add items while others score.

    The user brings the model's common columns, and any of its own columns that the items lack.
    """

    def __init__(self, model: Artifact, items: Any, key: str, leader: object | None) -> None:
        self._leader = leader  # a scorer that follows its store, which it does only while something refers to it
        if not len(items := sliceable(items)):
            raise InputError("A catalogue needs at least one item, to know the items' columns.")
        self._key, self._columns = Encoder((Column(key, Kind.CATEGORY),)), names_in(items)
        self._shelf, self._places = Shelf.empty(model, self._columns, self._keys_of(items).type), dict[Any, int]()
        self._sides: dict[tuple[Sides, frozenset[str]], Sides] = {}  # for requests that give columns by candidate
        self._raw: dict[Any, tuple[Any, int]] | None = {} if leader else None  # to encode for another version
        self._writing, self._reading = threading.Lock(), threading.Lock()
        self.add(items)

    def __len__(self) -> int:
        return len(self._places)

    def add(self, items: Any) -> None:
        """Add items, and replace those whose key is there already. A request sees all of them or none."""
        if not len(items := sliceable(items)):
            return
        with self._writing:
            keys = self._keys_of(items, self._shelf.keys.type)
            check_keys(keys, self._key.columns[0].name)
            names, first = keys.to_pylist(), len(self._shelf.keys)
            shelf = self._shelf.extended(keys, items, [self._places[name] for name in names if name in self._places])
            if 2 * len(shelf.replaced) > len(shelf.keys):
                self._swap(shelf.compacted())
            else:
                with self._reading:
                    self._shelf = shelf
                    self._places.update(zip(names, range(first, len(shelf.keys)), strict=True))
            if self._raw is not None:
                items = list(map(dict, items)) if isinstance(items, Sequence) else _take(items, range(len(items)))
                self._raw.update((name, (items, place)) for place, name in enumerate(names))

    def score(
        self, user: Mapping[str, Any], keys: Iterable[Any], given: Mapping[str, Sequence[Any]] | None = None
    ) -> NDArray[np.float64]:
        """Click probabilities of these items. `given` has further columns, such as position, with a value for each."""
        keys = _listed(keys)
        with self._reading:
            shelf = self._shelf
            try:
                places = np.fromiter(map(self._places.__getitem__, keys), np.int64, len(keys))
            except KeyError:
                places = self._find(keys)
                if (places < 0).any():
                    raise InputError(f"The catalogue has no item {keys[places.argmin()]!r}. Add it first.") from None
        if not (keys and given):
            return shelf.score([user], places, shelf.sides) if keys else np.empty(0)
        if any(len(values) != len(keys) for values in given.values()):
            raise InputError(f"Each column in `given` needs {len(keys)} values, one for each key.")
        rows = [dict(zip(given, values, strict=True)) for values in zip(*map(_listed, given.values()), strict=True)]
        return shelf.score([user], places, self._sides_for(shelf, frozenset(given)), rows)

    def top(
        self, user: Mapping[str, Any], k: int, exclude: Iterable[Any] | None = None
    ) -> tuple[list[Any], NDArray[np.float64]]:
        """The keys and click probabilities of the best `k` items, best first. Ties go to the smaller key."""
        if k < 1:
            raise InputError(f"k is {k}. Ask for 1 item or more.")
        with self._reading:
            shelf, places = self._shelf, self._find([] if exclude is None else _listed(exclude))
        places = places[places >= 0]
        (best,) = shelf.best([user], k, (np.zeros_like(places), places))
        return shelf.keys.take(best.items).to_pylist(), best.scores

    def _follow(self, model: Artifact) -> None:
        """Encode the items for another version, while the present one answers."""
        with self._writing:
            assert self._raw is not None
            batches: defaultdict[int, list[tuple[Any, int]]] = defaultdict(list)
            for items, place in self._raw.values():
                batches[id(items)].append((items, place))
            try:
                shelf = Shelf.empty(model, self._columns, self._shelf.keys.type)
                if lacking := set(shelf.sides.of_user) - set(self._shelf.sides.of_user):
                    raise InputError(f"It needs the further columns {', '.join(sorted(lacking))}.")
                for batch in batches.values():
                    items = _take(batch[0][0], [place for _, place in batch])
                    shelf = shelf.extended(self._keys_of(items, shelf.keys.type), items, [])
            except InputError as error:
                log.warning("A catalogue keeps its model, since the new version does not fit its items: %s", error)
                return
            self._swap(shelf)

    def _swap(self, shelf: Shelf) -> None:
        places = dict(zip(shelf.keys.to_pylist(), range(len(shelf.keys)), strict=True))
        with self._reading:
            self._shelf, self._places, self._sides = shelf, places, {}

    def _find(self, keys: list[Any]) -> NDArray[np.int64]:
        """-1 for an unknown key. As with ids, 7 and "7" are the same."""

        def find(key: Any) -> int:
            is_number = isinstance(key, str) and key.removeprefix("-").isdecimal()
            return self._places.get(key, self._places.get(int(key) if is_number else str(key), -1))

        return np.array(list(map(find, keys)), np.int64)

    def _keys_of(self, items: Any, kind: pa.DataType | None = None) -> pa.Array:
        ((name, keys),) = arrays_of(items, self._key).items()
        keys = keys.dictionary_decode() if pa.types.is_dictionary(keys.type) else keys
        try:
            return keys.cast(kind or (pa.string() if keys.type == pa.string_view() else keys.type))
        except pa.ArrowException:
            raise InputError(f'The key "{name}" holds {keys.type}, and earlier items had {kind}. Convert it.') from None

    def _sides_for(self, shelf: Shelf, given: frozenset[str]) -> Sides:
        if (sides := self._sides.get((shelf.sides, given))) is None:
            own = [column.name for column in shelf.model.encoder.inputs if not column.common]
            names = set(match_names(given, own, "the model's own columns").values())
            if twice := names & shelf.inputs:
                raise InputError(f'The items have "{min(twice)}" already. Leave it out of them to give it by request.')
            sides = self._sides[shelf.sides, given] = Sides(shelf.model, shelf.inputs, names)
        return sides


def _listed(values: Any) -> list[Any]:
    if type(values) is list:
        return values
    if isinstance(values, str):
        raise InputError(f"{values!r} is one text, where a list is needed. Put it in one.")
    return values.to_pylist() if hasattr(values, "to_pylist") else getattr(values, "tolist", lambda: list(values))()


def _take(items: Any, places: Iterable[int]) -> Any:
    return [items[place] for place in places] if isinstance(items, Sequence) else items.take(list(places))
