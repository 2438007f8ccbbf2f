"""The two places where a store can keep its files. Every method blocks, and raises OSError."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, ClassVar, Protocol

from reprieve_scheduler import ids
from reprieve_scheduler.settings.workspaces import s3_options


class Shelf(Protocol):
    def put(self, name: str, data: bytes | bytearray, durable: bool) -> None:
        """All of it appears, or none."""

    def get(self, name: str) -> bytes: ...

    def list(self, folder: str) -> Iterator[tuple[str, float]]:
        """Every file at any depth, and when it was written."""

    def remove(self, folder: str) -> None: ...


class Folder:
    """Plain files, since obstore's are readable by every user and it cannot be used after a fork."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def put(self, name: str, data: bytes | bytearray, durable: bool) -> None:
        file = self._root / name
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        # An operator may share the folder with a group, by making it writable for that group.
        root = self._root.stat().st_mode
        mode = root & 0o2770 if root & 0o020 else 0o700
        draft = file.with_name(f"draft-{ids.new_id()}")
        with os.fdopen(self._create(draft, mode), "wb") as stream:
            os.fchmod(stream.fileno(), mode & 0o660)
            stream.write(data)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        draft.replace(file)

    def _create(self, file: Path, folder_mode: int, tries: int = 5) -> int:
        try:
            for folder in reversed(file.relative_to(self._root).parents[:-1]):
                with suppress(FileExistsError):
                    (self._root / folder).mkdir(0o700)
                    (self._root / folder).chmod(folder_mode)
            return os.open(file, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        except FileNotFoundError:  # Someone removed a folder on the way, for being empty.
            if not tries:
                raise
            return self._create(file, folder_mode, tries - 1)

    def get(self, name: str) -> bytes:
        return (self._root / name).read_bytes()

    def list(self, folder: str) -> Iterator[tuple[str, float]]:
        for parent, _, names in os.walk(self._root / folder):
            for file in (Path(parent, name) for name in names):
                with suppress(FileNotFoundError):
                    yield str(file.relative_to(self._root)), file.stat().st_mtime

    def remove(self, folder: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._root / folder)
        with suppress(OSError):
            for parent in Path(folder).parents[:-1]:
                (self._root / parent).rmdir()


class Bucket:
    _used_by: ClassVar[int | None] = None

    def __init__(self, url: str, endpoint: str | None) -> None:
        self._url, self._endpoint = url, endpoint
        self._client: Any = None

    def put(self, name: str, data: bytes | bytearray, durable: bool) -> None:
        with self._connected() as client:
            client.put(name, data, use_multipart=False)

    def get(self, name: str) -> bytes:
        with self._connected() as client:
            return bytes(client.get(name).bytes())

    def list(self, folder: str) -> Iterator[tuple[str, float]]:
        with self._connected() as client:
            for page in client.list(folder):
                yield from ((each["path"], each["last_modified"].timestamp()) for each in page)

    def remove(self, folder: str) -> None:
        if names := [name for name, _ in self.list(folder)]:
            with self._connected() as client:
                client.delete(names)

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        if Bucket._used_by not in (None, os.getpid()):  # obstore would wait for threads that a fork lacks.
            raise OSError('a fork of a process that has used S3 cannot use it: start processes by "spawn"')
        Bucket._used_by = os.getpid()
        from obstore.exceptions import BaseError

        try:
            self._client = self._client or self._connect()
            yield self._client
        except (BaseError, OSError, ValueError) as error:
            text = str(error).partition("\n\nDebug source")[0]
            code = re.search(r"<Code>(\w+)</Code>(?:<Message>(.*?)</Message>)?", text)
            if isinstance(error, FileNotFoundError) and not (code and code[1] == "NoSuchBucket"):
                raise FileNotFoundError(errno.ENOENT, "it is not there") from None
            cause = ": ".join(filter(None, code.groups())) if code else " ".join(text.split())
            raise OSError(cause[:400].rstrip(".")) from None

    def _connect(self) -> Any:
        from obstore.store import S3Store

        options: Any = ({"endpoint": self._endpoint} if self._endpoint else {}) | s3_options()
        return S3Store.from_url(
            self._url,
            config=options,
            client_options={
                "allow_http": options.get("endpoint", "").startswith("http://"),
                "timeout": timedelta(minutes=2),  # For one file, of a few megabytes.
            },
            retry_config={"max_retries": 6, "retry_timeout": timedelta(seconds=20)},
        )
