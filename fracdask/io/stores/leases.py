"""Building a store in a bucket, which has neither locks nor renames."""

import contextlib
import json
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import dask

from fracdask.errors import InputError, notify
from fracdask.io.staging import busy_error, resumable
from fracdask.io.stores.backends import Bucket
from fracdask.io.stores.record import RECORD, ROOT, clear, require_replaceable

_RENEWALS = 10  # in each term of a lease
COPIES_AT_ONCE = 16


class Lease:
    """A lock that lapses when its holder stops renewing it. It compares no clocks."""

    def __init__(self, target: Bucket) -> None:
        self._target, self._object = target, target.partial() / "lease"
        self._owner = uuid.uuid4().hex
        self._term = float(dask.config.get("fracdask.lease-seconds", 20))
        self._turn = threading.Lock()

    def _read(self) -> tuple[dict | None, dict]:
        """Return the lease's version and content."""
        with self._target.client() as store:
            try:
                found = store.get(self._object.prefix)
            except FileNotFoundError:
                return None, {}
            version = {name: found.meta[name] for name in ("e_tag", "version") if found.meta[name]}
            return version, json.loads(bytes(found.bytes()))

    def _write(self, version: dict | None) -> None:
        """Claim the lease, unless another writer has changed it since ``version`` was read."""
        from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

        content = json.dumps({"owner": self._owner, "term": self._term, "beat": time.time()})
        with self._target.client() as store:
            try:
                store.put(self._object.prefix, content.encode(), mode=version or "create")
            except (AlreadyExistsError, PreconditionError):
                # A request that was applied, but whose answer was lost, fails when it is repeated.
                if self._read()[1].get("owner") != self._owner:
                    raise busy_error(self._target) from None
            except BaseError:
                self._target.partial().put("trial", b"")  # fails too if the cause is another
                self._target.partial().delete(["trial"])
                raise InputError(
                    f"The server of {self._target} takes plain writes but not conditional ones "
                    "(If-None-Match and If-Match), which keep two writers apart. Upgrade it, or "
                    "write the store to a disk and copy it there."
                ) from None

    def _acquire(self) -> None:
        first, held = self._read()
        if first is not None:
            notify(f"Waiting up to {held['term']:g} s to see if {self._target} still has a writer.")
            for _ in range(_RENEWALS):
                time.sleep(held["term"] / _RENEWALS)
                if self._read()[0] != first:
                    raise busy_error(self._target)
        self._write(first)

    def renew(self) -> None:
        """Extend the lease; raise if it has passed to another writer."""
        with self._turn:
            version, held = self._read()
            if held.get("owner") != self._owner:
                raise busy_error(self._target)
            self._write(version)

    def _keep(self, done: threading.Event) -> None:
        while not done.wait(self._term / _RENEWALS):
            with contextlib.suppress(InputError):  # a lasting loss shows at the last renewal
                self.renew()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Hold the lease for the length of a block."""
        self._acquire()
        done = threading.Event()
        threading.Thread(target=self._keep, args=[done], daemon=True).start()
        try:
            yield
        finally:
            done.set()
            with self._turn, contextlib.suppress(InputError):  # unreleased, it lapses
                if self._read()[1].get("owner") == self._owner:
                    self._target.partial().delete(["lease"])


def _swap(built: Bucket, target: Bucket) -> None:
    """Replace a store. In between it has no root, and only chunks of the job in its record."""
    clear(target)
    built.copy(RECORD, target)
    with ThreadPoolExecutor(COPIES_AT_ONCE) as pool:
        list(pool.map(lambda key: built.copy(key, target), built.sizes().keys() - {RECORD, ROOT}))
    built.copy(ROOT, target)
    clear(built)
    built.delete([RECORD])


@contextlib.contextmanager
def staged_bucket(target: Bucket, overwrite: bool) -> Iterator[tuple[Bucket, Callable[[], None]]]:
    """Yield where to build a store, and a check that this writer still may finish it.

    A new store is built in place. One that replaces another is built beside it, then copied.
    """
    lease, beside = Lease(target), target.partial() / "new"
    with lease.held():
        require_replaceable(target, overwrite)
        place = beside if target.get(ROOT) or beside.get(RECORD) else target
        try:
            yield place, lease.renew
            if place is beside:
                _swap(beside, target)
        except KeyboardInterrupt as interruption:
            interruption.add_note(resumable(place))
            raise
