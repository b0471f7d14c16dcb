"""The store's threads."""

from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from weakref import WeakValueDictionary


class OrderedThreads:
    """A pool in which jobs of one key run one by one, in the order given. A job that waits holds no thread."""

    def __init__(self, size: int) -> None:
        self._pool = ThreadPoolExecutor(size, thread_name_prefix="store")
        self._last = WeakValueDictionary[Hashable, Future[None]]()

    def submit(self, job: Callable[[], None], key: Hashable | None = None) -> Future[None]:
        if key is None:
            return self._pool.submit(job)
        done = Future[None]()

        def start(_earlier: object = None) -> None:
            self._pool.submit(job).add_done_callback(lambda _: done.set_result(None))

        earlier, self._last[key] = self._last.get(key), done
        if earlier:
            earlier.add_done_callback(start)
        else:
            start()
        return done

    def close(self) -> None:
        wait(list(self._last.values()))
        self._pool.shutdown()
