"""Sets that keep the order of insertion.

The order of Python's own sets follows hashes, and those of None, objects and functions are addresses
even under a fixed seed. A resumed run would then make its calls in another order.
"""

import collections.abc
from collections.abc import Iterable, Iterator
from itertools import chain
from types import GenericAlias
from typing import Any, Self


class _Ordered(collections.abc.Set[Any]):
    __slots__ = ("_items",)

    def __init__(self, items: Iterable[Any] = ()) -> None:
        self._items = dict.fromkeys(items)

    def __class_getitem__(cls, item: Any) -> GenericAlias:
        return GenericAlias(cls, item)

    def __contains__(self, item: object) -> bool:
        return item in self._items

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        name = type(self).__name__
        listed = "{" + ", ".join(map(repr, self)) + "}" if self else ""
        return listed if listed and name == "set" else f"{name}({listed})"

    def copy(self) -> Self:
        return type(self)(self)

    __copy__ = copy

    def union(self, *others: Iterable[Any]) -> Self:
        return type(self)(chain(self, *others))

    def intersection(self, *others: Iterable[Any]) -> Self:
        common = set(self).intersection(*others)
        return type(self)(item for item in self if item in common)

    def difference(self, *others: Iterable[Any]) -> Self:
        left = set(self).difference(*others)
        return type(self)(item for item in self if item in left)

    def symmetric_difference(self, other: Iterable[Any]) -> Self:
        return type(self)(self ^ FrozenSet(other))

    def issubset(self, other: Iterable[Any]) -> bool:
        return self <= FrozenSet(other)

    def issuperset(self, other: Iterable[Any]) -> bool:
        return self >= FrozenSet(other)


class FrozenSet(_Ordered):
    __slots__ = ()

    def __hash__(self) -> int:
        return hash(frozenset(self._items))


class Set(_Ordered, collections.abc.MutableSet[Any]):
    __slots__ = ()

    def add(self, value: Any) -> None:
        self._items[value] = None

    def discard(self, value: Any) -> None:
        self._items.pop(value, None)

    def pop(self) -> Any:
        if not self._items:
            raise KeyError("pop from an empty set")
        return self._items.popitem()[0]

    def update(self, *others: Iterable[Any]) -> None:
        self._items.update(dict.fromkeys(chain(*others)))

    def intersection_update(self, *others: Iterable[Any]) -> None:
        self._items = self.intersection(*others)._items

    def difference_update(self, *others: Iterable[Any]) -> None:
        self._items = self.difference(*others)._items

    def symmetric_difference_update(self, other: Iterable[Any]) -> None:
        self._items = self.symmetric_difference(other)._items


Set.__name__ = Set.__qualname__ = "set"
FrozenSet.__name__ = FrozenSet.__qualname__ = "frozenset"

_VIEWS: tuple[type[Iterable[Any]], ...] = (type({}.keys()), type({}.items()))


def operand(value: Any) -> Any:
    """A side of `-`, `|`, `&` or `^`. A dict's view would give one of Python's own sets."""
    return Set(value) if isinstance(value, _VIEWS) else value
