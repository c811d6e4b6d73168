"""`pprint`, on one line: indentation would only cost tokens."""

from typing import Any


def pformat(value: Any, *ignored: Any, **options: Any) -> str:
    if type(value) is dict and options.get("sort_dicts", True):
        return repr({key: value[key] for key in sorted(value, key=str)})
    return repr(value)


def pprint(value: Any, *ignored: Any, **options: Any) -> None:
    print(pformat(value, **options))
