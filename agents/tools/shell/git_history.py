"""A copy of a git repository without the contents of its secret files, for the shell to see.

git keeps many files in one pack, so they cannot be masked one by one as a folder's can.
"""

import os
import re
import shutil
import subprocess
import time
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile, mkdtemp
from typing import NamedTuple

from jitney.agents.files import disk
from jitney.agents.files.secrets import has_key, is_secret_path
from jitney.agents.files.text import MAX_BYTES
from jitney.agents.tools.shell.environment import SYSTEM_PATH
from jitney.agents.tools.shell.folders import remove
from jitney.errors import ToolError
from jitney.log import log

MAX_SECONDS = 120.0
PLACEHOLDER = b"[withheld, as it may hold secrets]\n"

# All that git needs, apart from objects. Its config, logs and FETCH_HEAD may hold passwords.
_COMMON_PARTS = re.compile(r"info|packed-refs|refs|reftable|shallow")
_OWN_PARTS = re.compile(r"HEAD|index|sharedindex\.\w+")
_SETTINGS = {
    "core": "repositoryformatversion|filemode|ignorecase|symlinks|autocrlf|sparsecheckout",
    "extensions": "objectformat|refstorage",
}
_GIT_ENVIRONMENT = {
    "PATH": SYSTEM_PATH,
    "GIT_DIR": "/copy",
    "GIT_WORK_TREE": "/copy",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES": "/objects",
    "GIT_NO_REPLACE_OBJECTS": "1",
}


class Repository(NamedTuple):
    """The two folders in which git keeps a workspace's history. Only a worktree's differ."""

    own: Path
    common: Path

    @classmethod
    def of(cls, root: Path) -> "Repository | None":
        git = root / ".git"
        if git.is_dir() and not git.is_symlink():
            return cls(git, git)
        with suppress(OSError, ToolError):
            own = _named_in(git, b"gitdir: ")
            # Anybody could have written that file, so the repository must name it too.
            if _named_in(own / "gitdir") == git:
                return cls(own, _named_in(own / "commondir"))
        return None


def _named_in(file: Path, label: bytes = b"") -> Path:
    name = os.fsdecode(disk.read(file.parent, file.name).removeprefix(label).rstrip(b"\r\n"))
    return Path(os.path.realpath(file.parent / name.replace("\0", "")))


class GitCopy:
    """A folder that stands in for `.git`. It is removed once nothing refers to it."""

    def __init__(self, parent: Path) -> None:
        self.folder = Path(mkdtemp(prefix="git-", dir=parent))
        self.problem = ""
        """Why the folder is empty, if it is."""
        weakref.finalize(self, remove, self.folder)


class GitCopies:
    """The copies of one run's repository, in `folder`. One serves until the repository changes.

    With no `sandbox` nothing can be hidden, and a copy only keeps the real one from changing.
    """

    def __init__(self, folder: Path, sandbox: Sequence[str] | None) -> None:
        self._folder = folder
        self._sandbox = sandbox
        self._latest: tuple[object, GitCopy] | None = None

    def current(self, git: Repository, withheld: Collection[str]) -> GitCopy:
        """A copy of `git` as it is now, without any version of the `withheld` paths. It blocks."""
        state = (_state(git), sorted(withheld))
        if self._latest is None or self._latest[0] != state or not self._sandbox:
            self._latest = (state, self._copy(git, withheld))
        return self._latest[1]

    def _copy(self, git: Repository, withheld: Collection[str]) -> GitCopy:
        copy = GitCopy(self._folder)
        try:
            copy_parts(git, copy.folder)
            if self._sandbox:
                _ObjectCopier(self._sandbox, git.common, copy.folder).copy_objects(withheld)
            else:
                objects = os.fsencode(git.common / "objects")
                (copy.folder / "objects/info/alternates").write_bytes(objects)
                for folder, _, _ in os.walk(copy.folder):  # or a commit would seem to be kept
                    os.chmod(folder, 0o500)
        except (OSError, ToolError, subprocess.SubprocessError) as error:
            log.warning("git history withheld", cause=str(error))
            is_slow = isinstance(error, subprocess.TimeoutExpired)
            copy = GitCopy(self._folder)
            copy.problem = (
                f"[.git is withheld, as it {'is too large to' if is_slow else 'could not'} be "
                "checked for secrets. The user can pass --allow secrets.]"
            )
        return copy


class _ObjectCopier:
    """One copying of objects. git runs in the sandbox, as an agent may have made the repository."""

    def __init__(self, sandbox: Sequence[str], git: Path, copy: Path) -> None:
        mounts = ["--ro-bind", str(git / "objects"), "/objects", "--bind", str(copy), "/copy"]
        self._git = [*sandbox, *mounts, "--chdir", "/copy", "--", "git"]
        self._deadline = time.monotonic() + MAX_SECONDS

    def copy_objects(self, withheld: Collection[str]) -> None:
        """Copy what the branches and the index lead to, with a placeholder for each secret."""
        listing = "rev-list --objects --no-object-names --all --indexed-objects --missing=allow-any"
        objects = self._run(listing).split()
        described = map(bytes.split, self._run("cat-file --batch-check", objects).splitlines())
        sizes = {row[0]: int(row[2]) for row in described if row[1] == b"blob"}
        staged = list(self._staged())
        secret = {
            id
            for id, path in (*staged, *self._committed())
            if sizes.get(id) and (path in withheld or is_secret_path(path))
        }
        secret.update(self._with_keys(id for id, size in sizes.items() if size <= MAX_BYTES))
        kept = (id for id in objects if id not in secret)
        self._run("pack-objects --quiet --window=0 /copy/objects/pack/pack", kept)
        placeholder = self._run("hash-object -w --stdin", [PLACEHOLDER], end=b"").strip()
        replacements = (b"update refs/replace/%b %b" % (id, placeholder) for id in secret)
        self._run("update-ref --stdin", replacements)
        # The working copies of these are masked, and git would fail to compare them.
        masked = [os.fsencode(path) for id, path in staged if id in secret or path in withheld]
        self._run("update-index --assume-unchanged -z --stdin", masked, end=b"\0")

    def _staged(self) -> Iterator[tuple[bytes, str]]:
        for row in self._run("ls-files --stage -z").split(b"\0")[:-1]:
            fields, _, path = row.partition(b"\t")
            yield fields.split()[1], os.fsdecode(path)

    def _committed(self) -> Iterator[tuple[bytes, str]]:
        """Each content that any commit gave a path."""
        changes = self._run("log --all --root -m --raw --no-abbrev --no-renames --format= -z")
        for id, path in re.findall(rb":\d+ \d+ \w+ (\w+) \w+\0([^\0]*)\0", changes):
            yield id, os.fsdecode(path)

    def _with_keys(self, blobs: Iterable[bytes]) -> Iterator[bytes]:
        """They are read one at a time, as together they may not fit in memory."""
        argv = [*self._git, "cat-file", "--batch", "--buffer"]
        with TemporaryFile() as ids:
            ids.writelines(id + b"\n" for id in blobs)
            ids.seek(0)
            with subprocess.Popen(
                argv, stdin=ids, stdout=subprocess.PIPE, env=_GIT_ENVIRONMENT
            ) as git:
                assert git.stdout
                while header := git.stdout.readline().split():
                    if time.monotonic() > self._deadline:
                        raise subprocess.TimeoutExpired("git cat-file", MAX_SECONDS)
                    if has_key(git.stdout.read(int(header[2]) + 1)):
                        yield header[0]
        if git.returncode:
            raise ToolError("git cat-file failed.")

    def _run(self, command: str, lines: Iterable[bytes] = (), end: bytes = b"\n") -> bytes:
        done = subprocess.run(
            [*self._git, *command.split()],
            input=b"".join(line + end for line in lines),
            env=_GIT_ENVIRONMENT,
            capture_output=True,
            timeout=self._deadline - time.monotonic(),
        )
        if done.returncode:
            raise ToolError(f"git {command}: {done.stderr.decode(errors='replace'):.300}")
        return done.stdout


def _parts(git: Repository) -> Iterator[tuple[Path, Path]]:
    """Each file to copy, after its top folder. No link is followed, as it may lead anywhere."""
    for top, parts in ((git.common, _COMMON_PARTS), (git.own, _OWN_PARTS)):
        for folder, folders, names in os.walk(top):
            if folder == str(top):
                folders[:] = filter(parts.fullmatch, folders)
                names[:] = filter(parts.fullmatch, names)
            files = (Path(folder, name) for name in names if not name.endswith(".lock"))
            yield from ((top, file) for file in files if file.is_file() and not file.is_symlink())


def _state(git: Repository) -> set[tuple[Path, int, int]]:
    return {(file, (found := file.stat()).st_ino, found.st_mtime_ns) for _, file in _parts(git)}


def copy_parts(git: Repository, copy: Path) -> None:
    """Make a repository with no objects, and only harmless settings."""
    if (git.common / "objects").is_symlink():
        raise ToolError(".git/objects is a link.")
    for name in ("objects/pack", "objects/info", "refs"):
        (copy / name).mkdir(parents=True)
    for top, file in _parts(git):
        target = copy / file.relative_to(top)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, target)
    config = disk.read(git.common, "config").decode(errors="replace")
    lines = ["[diff]", "ignoreSubmodules = all"]  # their .git files are masked
    for section, keys in _SETTINGS.items():
        lines += [f"[{section}]", *re.findall(rf"(?im)^[ \t]*(?:{keys}) *= *\w+", config)]
    (copy / "config").write_text("\n".join(lines) + "\n", "utf-8")
