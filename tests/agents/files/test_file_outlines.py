import pytest

from jitney.agents.files.outline import render, symbols

SOURCES = {
    "a.py": (
        "'年假'\n@cached\nclass A:\n    async def f(self):\n        pass\n\ndef g(): ...\n",
        "2-5 class A| 4-5 function f|7-7 function g",
    ),
    "broken.py": ("def f():\n    pass\n\nx = (\n", "1-2 function f"),
    "a.js": (
        "export class A {\n  m() {}\n}\nconst f = () => 1\nexports.g = function () {}\n",
        "1-3 class A| 2-2 method m|4-4 function f|5-5 function exports.g",
    ),
    "a.ts": (
        "interface I {\n  m(): void\n}\ntype T = 1\nexport function f<X>(x: X) {}\n",
        "1-3 interface I| 2-2 method m|4-4 type T|5-5 function f",
    ),
    "a.tsx": ("const App = () => (\n  <a />\n)\n", "1-3 function App"),
    "a.go": (
        "package a\ntype T struct{}\nfunc (t T) M() {\n}\nfunc F() {}\n",
        "2-2 type T|3-4 method M|5-5 function F",
    ),
    "a.rs": (
        "struct S;\nimpl Show for S {\n    fn f() {}\n}\n",
        "1-1 struct S|2-4 impl Show for S| 3-3 function f",
    ),
    "A.java": (
        "class A {\n  A() {}\n  int f() { return 1; }\n}\n",
        "1-4 class A| 2-2 method A| 3-3 method f",
    ),
    "a.c": (
        "struct s { int x; };\nchar *f(struct s *p) {\n}\nint g(void);\n",
        "1-1 struct s|2-3 function f|4-4 declaration g",
    ),
    "a.cpp": (
        "namespace n {\nclass A {\n  void f();\n};\n}\nint &A::g() {}\n",
        "1-5 namespace n| 2-4 class A|  3-3 declaration f|6-6 function A::g",
    ),
    "a.md": (
        "---\nname: x\n---\n# One\n```\n# code\n```\n## C#\n\nTwo\n===\ntext\n",
        "4-9 One| 8-9 C#|10-12 Two",
    ),
    "a.rst": ("===\nOne\n===\n\nPart\n====\ntext\n", "2-7 One| 5-7 Part"),
}


@pytest.mark.parametrize("path", SOURCES)
def test_outline(make, path):
    source, expected = SOURCES[path]
    assert make({path: source})("outline", path=path).split("\n") == expected.split("|")


def test_an_unknown_kind_has_none(make):
    assert symbols("a.xyz", "def f(): ...") == []
    assert make({"a.csv": "a,b\n"})("outline", path="a.csv").startswith("No outline (1 lines")


def test_a_long_outline_drops_its_deepest_symbols_first():
    source = "".join(f"class C{n}:\n" + "    def f(): ...\n" * 50 for n in range(10))
    rows = render(symbols("a.py", source), 500).split("\n")
    assert rows[9:] == ["460-510 class C9", "[10 of 510 shown; grep finds the rest]"]
    assert len(render(symbols("a.py", "def f(): ...\n" * 900), 500)) < 550
