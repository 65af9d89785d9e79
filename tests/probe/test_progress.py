"""The counter that processes share."""

import multiprocessing

from nanbench.probe.steps.progress import Progress


def count(progress, numbers):
    numbers.put([progress.finish_update(env_steps=2) for _ in range(2000)])


def test_processes_that_count_at_once_never_get_the_same_number(tmp_path):
    progress = Progress()
    progress.share(tmp_path / "run.status")
    context = multiprocessing.get_context("fork")
    numbers = context.Queue()
    workers = [
        context.Process(target=count, args=(each, numbers))
        for each in (progress, Progress.join(tmp_path / "run.status"))
    ]
    for worker in workers:
        worker.start()
    assert sorted(numbers.get() + numbers.get()) == list(range(1, 4001))
    progress.stop_sharing()
    progress.finish_update(0)
    (stored,) = Progress.read_all(tmp_path, ".status").values()
    assert (stored.updates, stored.env_steps, progress.updates) == (4000, 8000, 4001)
