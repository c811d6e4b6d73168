"""What to write instead, for each error that comes of the sandbox and not of the program."""

import re

MODULES = (
    "base64 bisect collections copy csv dataclasses datetime decimal fnmatch functools glob "
    "hashlib heapq io itertools json math operator os pathlib pprint random re statistics string "
    "time tomllib typing unicodedata"
).replace(" ", ", ")

_HINTS = {
    r"No module named '(pandas|numpy|polars|sqlite3|duckdb)": (
        "Use csv.DictReader or json, with dicts, collections and statistics."
    ),
    r"No module named '(xml|html|bs4|lxml|yaml|configparser|ast)'": "Take the text apart with re.",
    r"No module named 'urllib": "Fetch a page with read(url), and take a URL apart with re.",
    r"No module named '(requests|http|socket|subprocess)": (
        "A program has no network and no processes. Call your tools, such as read(url)."
    ),
    r"No module named": f"Write it with these modules: {MODULES}.",
    r"cannot import name 'OrderedDict'": "Use dict, which keeps its order.",
    r"cannot import name 'NamedTuple'": "Use collections.namedtuple, or a @dataclass.",
    r"cannot import name 'cmp_to_key'": "Sort by a tuple: key=lambda row: (-row[1], row[0]).",
    r"cannot import name 'as(dict|tuple)'": "Name the fields yourself, or keep your data in dicts.",
    r"module 'csv' has no attribute 'Sniffer'": "Print the first line, then give delimiter=.",
    r"field larger than field limit": "The sandbox's limit is fixed. Split such lines with re.",
    r"(Error|Exception)' object has no attribute": "Use str(error).",
    r"module 're' has no attribute '(X|VERBOSE)'": "Start the pattern with (?x) instead.",
    r"name '(vars|dir|globals)' is not defined": "The sandbox lacks it. Keep your data in dicts.",
    r"cannot import name|module '\w+' has no attribute": (
        "The sandbox has only the common parts of a module. Write this part yourself."
    ),
    r"does not support subclassing '\w*(Exception|Error)'": "Raise ValueError(message) instead.",
    r"zero or one string argument": "Give an exception one string. To stop, call exit().",
    r"does not support subclassing": "Use a plain class, a @dataclass or collections.namedtuple.",
    r"name 'super' is not defined": "Call the base class by name: Base.__init__(self, ...).",
    r"method decorators": "Use a plain method or function, without the decorator.",
    r"cannot suspend in this synchronous context": (
        "A tool or a file cannot be used from a function that a built-in calls. Use a for loop."
    ),
    r"AttributeError: '(dict|list|set|str|re\.Pattern|Counter|defaultdict|deque)' object has no": (
        "If that is a method, call it where you name it: write lambda x: d.get(x), not d.get."
    ),
    r"get[amc]time requires": "A program sees no dates of files. Call ls outside it.",
    r"can't be awaited": "Tools are plain functions: leave out await.",
    r"name 'input' is not defined": "A program has no input. Put the value in its code.",
    r"the 'del' statement|yield expressions": "Use .pop() for del, and return a list for yield.",
    r"NotImplementedError|not yet supported|not supported in this environment": (
        "The sandbox lacks this. Write it in a plainer way."
    ),
    r"AttributeError: '(?!NoneType)|unexpected keyword argument": (
        "If Python has that, the sandbox lacks it. Write it in a plainer way."
    ),
    r"RecursionError": "Use a loop and a list of what is left to do.",
}


def hint(error: str) -> str:
    return next((text for pattern, text in _HINTS.items() if re.search(pattern, error)), "")
