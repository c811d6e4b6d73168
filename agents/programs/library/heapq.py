"""`heapq`. A heap is kept sorted, which is one of the orders that a heap may have."""

from bisect import insort
from typing import Any


def nlargest(n: int, items: Any, key: Any = None) -> list[Any]:
    return sorted(items, key=key, reverse=True)[: max(n, 0)]


def nsmallest(n: int, items: Any, key: Any = None) -> list[Any]:
    return sorted(items, key=key)[: max(n, 0)]


def heapify(heap: list[Any]) -> None:
    heap.sort()


def heappush(heap: list[Any], item: Any) -> None:
    insort(heap, item)


def heappop(heap: list[Any]) -> Any:
    return heap.pop(0)


def heappushpop(heap: list[Any], item: Any) -> Any:
    insort(heap, item)
    return heap.pop(0)


def heapreplace(heap: list[Any], item: Any) -> Any:
    smallest = heap.pop(0)
    insort(heap, item)
    return smallest
