"""Reading files in threads, ahead of the code that uses their records. Inflating releases the GIL."""

import os
import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from itertools import islice

from lensmill.datasets.reader import DataFile

_BATCH_BYTES, _BATCH_RECORDS = 2**20, 512
"""Records change threads in batches, which end at either limit."""
WAITING_BYTES = 32 * 2**20
"""The most that waits of each file, give or take a batch."""
_RECORD_OVERHEAD = 64
"""About what Python adds to the size of each record."""


def read_ahead(files: Sequence[DataFile]) -> Generator[Iterator[bytes], None, None]:
    """The `records` of each file in turn. While one file is in use, the next is begun.

    An error is raised only after the records that precede it. The threads end when this generator does.
    """
    readers: deque[_Reader] = deque()
    try:
        for number in range(len(files)):
            readers.extend(map(_Reader, files[number + len(readers) : number + 2]))
            yield readers[0].records()
            readers.popleft().stop()
    finally:
        for reader in readers:
            reader.stop()


class _Reader:
    """A thread that reads one file."""

    def __init__(self, file: DataFile) -> None:
        self._file = file
        self._process = os.getpid()
        self._changed = threading.Condition()
        self._batches: deque[tuple[list[bytes], int]] = deque()
        self._waiting_bytes = 0
        self._error: BaseException | None = None
        self._is_done = self._is_stopped = False
        threading.Thread(target=self._read, name="lensmill-read-ahead", daemon=True).start()

    def records(self) -> Iterator[bytes]:
        """What `DataFile.records` gives."""
        given = 0
        while self._process == os.getpid():
            with self._changed:
                self._changed.wait_for(lambda: self._batches or self._is_done)
                if not self._batches:
                    if self._error:
                        raise self._error
                    return
                batch, size = self._batches.popleft()
                self._waiting_bytes -= size
                self._changed.notify()
            yield from batch
            given += len(batch)
        yield from islice(self._file.records(), given, None)  # A forked process has none of the threads.

    def stop(self) -> None:
        """Makes the thread end after its current batch."""
        if self._process == os.getpid():  # After a fork, the lock may be held for ever.
            with self._changed:
                self._is_stopped = True
                self._changed.notify()

    def _read(self) -> None:
        batch: list[bytes] = []
        size = 0
        try:
            for record in self._file.records():
                batch.append(record)
                size += len(record) + _RECORD_OVERHEAD
                if size >= _BATCH_BYTES or len(batch) >= _BATCH_RECORDS:
                    if not self._hand_over(batch, size):
                        return
                    batch, size = [], 0
        except BaseException as error:
            self._error = error
        with self._changed:
            self._batches.append((batch, size))
            self._is_done = True
            self._changed.notify()

    def _hand_over(self, batch: list[bytes], size: int) -> bool:
        """Waits until there is room for more, and tells whether more is wanted."""
        with self._changed:
            self._batches.append((batch, size))
            self._waiting_bytes += size
            self._changed.notify()
            # The garbage collector may call `stop` in this very thread, just before it waits.
            while self._waiting_bytes >= WAITING_BYTES and not self._is_stopped:
                self._changed.wait(timeout=1)
            return not self._is_stopped
