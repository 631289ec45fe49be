"""Ctrl-C among threads, and tasks on other processes: a pool, and a local Dask cluster that has no worker at first."""

import _thread
import threading
import time

import pytest
from distributed import Client, LocalCluster, get_worker
from joblib import parallel_config

from penising_nb._core.parallel import MAX_CALL_OPERATIONS, get_worker_count, map_blocks, run_tasks


def get_worker_address(*_):
    """Return the address of the current Dask worker. Raises a ValueError on the client."""
    return get_worker().address


def submit_tasks():
    return list(run_tasks(get_worker_address, range(3)))


def submit_blocks():
    return map_blocks(get_worker_address, 3, MAX_CALL_OPERATIONS, portable=True)


@pytest.mark.parametrize("submit", [submit_tasks, submit_blocks])
def test_tasks_wait_for_and_run_on_a_single_threaded_worker(submit, tmp_path):
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None, "local_directory": tmp_path}
    with (
        LocalCluster(n_workers=0, threads_per_worker=1, processes=False, **options) as cluster,
        Client(cluster) as client,
        parallel_config(backend="dask", wait_for_workers_timeout=0.1),
    ):
        assert get_worker_count() >= 1  # local threads do not depend on the cluster
        timer = threading.Timer(1, cluster.scale, [1])  # ten times joblib's timeout
        timer.start()
        addresses = submit()
        timer.join()
        assert addresses == 3 * list(client.nthreads())


def test_multiprocessing_backend_returns_batches_in_order():
    with parallel_config(backend="multiprocessing"):
        assert list(run_tasks(abs, range(0, -40, -1), n_jobs=2)) == list(range(40))


def test_keyboard_interrupt_cancels_the_remaining_chunks():
    started = []

    def interrupt_tenth_chunk(first, last):
        started.append(first)
        time.sleep(0.01)
        if first == 9:
            _thread.interrupt_main()  # as Ctrl-C does

    with parallel_config(n_jobs=2), pytest.raises(KeyboardInterrupt):
        map_blocks(interrupt_tenth_chunk, 200, MAX_CALL_OPERATIONS)
    time.sleep(0.3)
    assert len(started) < 30
