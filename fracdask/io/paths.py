"""Finding and reading files, on disk, in archives, on the web and in object stores."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import hashlib
import io
import os
import re
import socket
import stat
import tarfile
import time
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias, TypeVar
from urllib.parse import urlsplit

from fracdask.errors import InputError, listing, without_secrets
from fracdask.io.formats import format_of
from fracdask.io.remote import CLOUDS, is_bucket, is_remote, object_store, stall_seconds

PathLike: TypeAlias = str | os.PathLike[str]
Result = TypeVar("Result")

RETRY_SECONDS = (0.2, 1.0)
_TARS = (".tar", ".tar.gz", ".tgz")
ARCHIVES = {".zip": "/vsizip/"} | dict.fromkeys(_TARS, "/vsitar/")
_ARCHIVE_END = re.compile(r"\.(?:zip|tar|tgz|gz)(?=/|$)", re.IGNORECASE)
_ARCHIVE_FAULTS = (OSError, EOFError, KeyError, zipfile.BadZipFile, tarfile.TarError, zlib.error)


def locate(source: PathLike) -> str:
    """Make a local path absolute, so that it holds on workers and after a change of folder.

    It may have Windows' separators, and may lead into an archive, as ``maps.zip/2020.tif`` does.
    """
    text = os.fspath(source)
    if is_remote(text) or text.startswith("/vsi"):
        return text
    for spelling in dict.fromkeys((text, text.replace("\\", "/"))):
        if (path := Path(spelling).expanduser()).exists():
            return path.absolute().as_posix()
    if archive := next((up for up in path.parents if is_archive(str(up))), None):
        return f"{_archive_prefix(archive.name)}{path.absolute().as_posix()}"
    return text


def _archive_prefix(path: str) -> str | None:
    return next((prefix for end, prefix in ARCHIVES.items() if path.lower().endswith(end)), None)


def is_archive(path: str) -> bool:
    """Tell a zip or tar file on disk."""
    return _archive_prefix(path) is not None and Path(path).is_file()


def _member(path: str) -> tuple[str, str] | None:
    """Split GDAL's path of a file in a local archive into the archive and the name within it."""
    if not (found := re.fullmatch(r"/vsi(?:zip|tar|gzip)/(.+)", path)):
        return None
    ends = (match.end() for match in _ARCHIVE_END.finditer(found[1]))
    return next(
        ((found[1][:i], found[1][i + 1 :]) for i in ends if Path(found[1][:i]).is_file()), None
    )


class UnreadableError(InputError):
    """A file could not be read, perhaps only this time."""


class RefusedError(UnreadableError):
    """A server says that it has no such file, or will not give it."""


class MissingError(UnreadableError):
    """A local file is not there."""

    path = ""


def unreadable(path: str, cause: object) -> UnreadableError:
    """Build the error for a failed read."""
    if not re.search(r"\w\w:", path) and not path.startswith("/vsi") and not Path(path).exists():
        error = MissingError(f"{path} does not exist. Check the path.")
        error.path = path
        return error
    remedy = "It may be truncated, damaged or not a raster; fetch or export it again."
    if is_bucket(path):
        variable = f"{CLOUDS[path.partition(':')[0]]}_NO_SIGN_REQUEST"
        remedy = f"Check the address and your credentials; a public bucket needs {variable}=YES."
    elif is_remote(path):
        remedy = "Check the address and the server, and renew a signature that has expired."
    if path.lower().endswith(".hdf"):
        remedy = "HDF4 opens as a known product under its own name; convert any other to GeoTIFF."
    reason = str(cause).strip().partition("\n")[0].rstrip(".")
    return UnreadableError(shown(f"{path} cannot be read: {reason}. {remedy}"))


def patiently(read: Callable[[], Result], *, opened_before: bool = False) -> Result:
    """Read, outlasting a passing failure.

    A file that is not there is waited for only if it was ``opened_before``.
    """
    deadline = time.monotonic() + 2.5 * stall_seconds()
    for tries, seconds in enumerate((*RETRY_SECONDS, None)):
        try:
            return read()
        except UnreadableError as error:
            if isinstance(error, MissingError | RefusedError) and not opened_before:
                raise
            message = _lost(error.path) if isinstance(error, MissingError) else str(error)
        if seconds is None or (tries and time.monotonic() > deadline):
            break
        time.sleep(seconds)
    raise InputError(message)  # free of GDAL's own errors, which cannot travel from a worker


def _lost(path: str) -> str:
    return (
        f"{path} was there when it was opened, but the worker on {socket.gethostname()} cannot "
        "see it. Keep inputs in place until the result is written; on a cluster, put them on a "
        "file system that every worker mounts at that path, or in object storage."
    )


def address_of(name: str) -> str:
    """Turn GDAL's name for a remote file, such as ``/vsis3/bucket/key``, into its address."""
    name = re.sub(r"/vsimem/[0-9a-f]{32}/", "", name)  # a part of it that was fetched
    return re.sub(r"/vsi(s3|gs|az)/", r"\1://", name.replace("/vsicurl/http", "http"))


def shown(text: str) -> str:
    """Name a file as its user does, and without secrets, as results and messages may."""
    return without_secrets(address_of(text))


def without_folders(text: str) -> str:
    """Take this machine's folders out of the paths in a text that is passed on."""
    return re.sub(r"(?<!\S)(?:[A-Za-z]:)?[/\\](?:\S.*[/\\])", "", text)


def name_of(path: str) -> str:
    """Return a file's name, without the query that signs an address."""
    path = urlsplit(path).path if is_remote(path) and not is_bucket(path) else path
    name = os.path.basename(path)  # noqa: PTH119  (ten times as fast, for thousands of files)
    return Path(path).name if name in ("", ".") else name


def _remotely(url: str, action: Callable[[Any, str], Result]) -> Result:
    from obstore.exceptions import BaseError, PermissionDeniedError, UnauthenticatedError

    try:
        return action(*object_store(url))
    except (FileNotFoundError, PermissionDeniedError, UnauthenticatedError) as error:
        raise RefusedError(str(unreadable(url, error))) from None
    except (BaseError, OSError) as error:
        raise unreadable(url, error) from None


class Stamp(NamedTuple):
    """What changes when a file does."""

    size: int
    version: str
    is_folder: bool = False


def fetch_range(url: str, start: int, size: int) -> tuple[Stamp, memoryview]:
    """Fetch some bytes of a file on a server, with the stamp of the version that they are of."""

    def get(store: Any, key: str) -> tuple[Stamp, memoryview]:
        # Not HEAD, which an address that is signed for GET does not allow.
        answer = store.get(key, options={"range": (start, start + size)})
        version = f"{answer.meta['e_tag']} {answer.meta['last_modified']}"
        return Stamp(answer.meta["size"], version), memoryview(answer.bytes())

    return _remotely(url, get)


class RemoteFile(io.RawIOBase):
    """A file on a server, read ``ahead`` bytes at a time. The first request gives its stamp."""

    def __init__(self, url: str, ahead: int = 2**15) -> None:
        self._url, self._ahead, self._position, self._start = url, ahead, 0, 0
        self.stamp, self._held = fetch_range(url, 0, ahead)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.stamp.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self.stamp.size if size < 0 else min(start + size, self.stamp.size)
        if stop <= start:
            return b""
        if start < self._start or stop > self._start + len(self._held):
            _, self._held = fetch_range(self._url, start, max(stop - start, self._ahead))
            self._start = start
        self._position = stop
        return bytes(self._held[start - self._start : stop - self._start])

    def readinto(self, buffer: Any) -> int:
        content = self.read(len(buffer))
        buffer[: len(content)] = content
        return len(content)


@contextlib.contextmanager
def opened_file(path: str) -> Iterator[IO[bytes]]:
    """Open a file wherever it lies; any failure to read it becomes an `UnreadableError`."""
    file: Any
    try:
        with contextlib.ExitStack() as stack:
            if is_remote(path):
                file = RemoteFile(path)
            elif not (member := _member(path)):
                file = Path(path).open("rb")  # noqa: SIM115
            elif path.startswith("/vsizip/"):
                zipped = stack.enter_context(zipfile.ZipFile(member[0]))
                file = zipped.open({_inner(name): name for name in zipped.namelist()}[member[1]])
            else:
                tar = stack.enter_context(tarfile.open(member[0]))
                entry = next((entry for entry in tar if _inner(entry.name) == member[1]), member[1])
                file = tar.extractfile(entry)
            yield stack.enter_context(file)
    except _ARCHIVE_FAULTS as error:
        raise unreadable(path, error) from None


def is_readable_here(path: str) -> bool:
    """Tell whether `opened_file` reaches a path without a server, unlike some of GDAL's."""
    return Path(path).is_file() or (not path.startswith("/vsigzip/") and _member(path) is not None)


def is_file(path: str) -> bool:
    """Tell whether a file exists. A server that fails to say so raises."""
    if member := _member(path):
        return member[1] in _members(member[0])
    if not is_remote(path):
        return Path(path).is_file()
    try:
        patiently(lambda: RemoteFile(path, 1))
    except RefusedError:
        return False
    return True


def read_bytes(path: str) -> bytes:
    """Read a small file whole."""
    if is_remote(path):
        return patiently(lambda: _remotely(path, lambda store, key: bytes(store.get(key).bytes())))
    with opened_file(path) as file:
        return file.read()


def stamp(path: str) -> Stamp | None:
    """Stamp a file, or all the files of a local folder; None if it cannot be reached."""
    try:
        if is_remote(path):
            return RemoteFile(path, 1).stamp
        if member := _member(path):
            path = member[0]
        elif (part := re.fullmatch(r'\w\w+:"?(.+?)"?:[^:]+', path)) and not Path(path).exists():
            path = part[1]  # as in NETCDF:"file":variable
        facts = Path(path).stat()
    except (OSError, UnreadableError):
        return None
    if not stat.S_ISDIR(facts.st_mode):
        return Stamp(facts.st_size, str(facts.st_mtime_ns))
    stamps = repr([stamp(file) for file in files_under(path)])
    return Stamp(0, hashlib.sha256(stamps.encode()).hexdigest(), is_folder=True)


def is_folder(path: str) -> bool:
    """Tell whether `files_under` can list a path: a folder, an archive or a prefix in a bucket."""
    if is_remote(path):
        suffix = Path(name_of(path)).suffix.lower()
        return is_bucket(path) and (path.endswith("/") or suffix in ("", ".safe"))
    return Path(path).is_dir() or is_archive(path)


def files_under(folder: str) -> list[str]:
    """List the files of a folder and of all folders in it, in natural order."""
    if is_remote(folder):
        keys = patiently(
            lambda: _remotely(folder, lambda store, key: store.list(key or None).collect())
        )
        bucket = "/".join(folder.split("/")[:3])
        files: Iterable[str] = (f"{bucket}/{key['path']}" for key in keys)
    elif Path(folder).is_dir():
        walk = os.walk(folder, onerror=_refuse_unlisted, followlinks=True)
        files = (f"{root.replace(os.sep, '/')}/{name}" for root, _, names in walk for name in names)
    elif member := _member(folder):
        inside = f"{folder.rstrip('/')}/"
        files = (file for file in files_under(member[0]) if file.startswith(inside))
    else:
        files = (f"{_archive_prefix(folder)}{folder}/{name}" for name in _members(folder))
    return sorted((file for file in files if not name_of(file).startswith(".")), key=_natural)


def _refuse_unlisted(error: OSError) -> None:
    if Path(error.filename).name != "lost+found":
        raise InputError(f"{error.filename} cannot be listed: {error.strerror}. Check its rights.")


def _inner(name: str) -> str:
    """Spell a name in an archive as GDAL does; some programs on Windows write backslashes."""
    return name.replace("\\", "/").removeprefix("./")


def _members(path: str) -> list[str]:
    try:
        if path.lower().endswith(".zip"):
            with zipfile.ZipFile(path) as zipped:
                return [name for name in map(_inner, zipped.namelist()) if not name.endswith("/")]
        with tarfile.open(path) as tar:
            names = [_inner(entry.name) for entry in tar if not entry.isdir()]
            # tarfile takes a cut in or before a header for the end, which is a block of zeros.
            tar.fileobj.seek(tar.offset)
            if tar.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("the archive ends too soon")
            return names
    except _ARCHIVE_FAULTS as error:
        raise unreadable(path, error) from None


def _natural(path: str) -> list[Any]:
    """Sort B2 before B11, and B08 before B8A before B09."""
    return [
        int(p) if i % 2 else p.replace("_", ".") for i, p in enumerate(re.split(r"(\d+)", path))
    ]


def is_glob(text: str) -> bool:
    """Tell a pattern from a path or an address that has a pattern's characters."""
    return (
        glob.has_magic(text)
        and not text.startswith(("http://", "https://"))
        and not Path(locate(text)).exists()
        and not (text.startswith("/vsicurl") or (_member(text) and "*" not in text))
    )


def expand(source: Any) -> list[str]:
    """Turn a path, an address, a glob or a sequence of them into a list without repeats."""
    if not isinstance(source, str | os.PathLike):
        if not isinstance(source, Iterable) or hasattr(source, "shape"):
            raise InputError(
                f"Expected a path, a glob or a list of paths, not {type(source).__name__}."
            )
        return list(dict.fromkeys(path for item in source for path in expand(item)))
    text = os.fspath(source)
    if not is_glob(text):
        return [text]
    if is_remote(text):
        folder = re.split(r"[*?[]", text)[0].rpartition("/")[0]
        depth = text.count("/") + 1
        cut = ("/".join(file.split("/")[:depth]) for file in files_under(folder))
        found = fnmatch.filter(files_under(folder) if "**" in text else dict.fromkeys(cut), text)
    else:
        found = _matching(text) or _matching(text.replace("\\", "/"))
    if not found:
        raise InputError(f"No file matches {text}. Check the pattern.")
    return sorted(found, key=_natural)


def _matching(pattern: str) -> list[str]:
    """Match a local pattern. Folders that exist are taken as written, brackets and all."""
    if member := _member(inside := locate(pattern)):
        folder = inside.removesuffix(member[1])
        return fnmatch.filter(files_under(member[0]), glob.escape(folder) + member[1])
    path = Path(pattern).expanduser()
    root = next((up for up in path.parents if up.is_dir()), Path())
    escaped = Path(glob.escape(str(root))) / path.relative_to(root)
    return glob.glob(str(escaped), recursive=True)  # noqa: PTH207


def describe_source(source: Any) -> str:
    """Name a source in messages."""
    if isinstance(source, str | os.PathLike):
        return shown(os.fspath(source))
    if isinstance(source, list | tuple) and source:
        return listing(map(describe_source, source), most=1)
    return getattr(source, "extra_fields", {}).get("title", "The STAC input")


def unrolled(source: Any) -> Any:
    """Make a list of a generator of paths or items, such as `pathlib.Path.glob` gives."""
    single = isinstance(source, str | dict | os.PathLike) or hasattr(source, "to_dict")
    return list(source) if isinstance(source, Iterable) and not single else source


def rasters_in(source: Any) -> list[str]:
    """List what paths and globs name, without the side files that a glob catches."""
    paths = expand(source)
    return [path for path in paths if format_of(path) != "side file"] or paths
