import itertools
import threading
import time
from collections import Counter

from nanbench.bench import backend
from nanbench.bench.plan import Request, plan
from support import PLUGINS


def test_each_gpu_gets_at_most_its_share_of_trials(monkeypatch):
    """With pretend GPUs and trials: only the scheduling is real."""
    busy, peaks, lock = Counter(), Counter(), threading.Lock()

    def run_task(scenario, job, run, machine):
        with lock:
            busy[job.gpu] += 1
            peaks[job.gpu] = max(peaks[job.gpu], busy[job.gpu])
        time.sleep(0.05)
        with lock:
            busy[job.gpu] -= 1
        return backend.Finished(scenario.name, machine)

    monkeypatch.setattr(backend, "gpu_ids", lambda: ["3", "5"])
    monkeypatch.setattr(backend, "run_task", run_task)
    (experiment,), _ = plan(Request(["toy"], scenario_paths=[PLUGINS]))
    kinds = itertools.product(experiment.variants, ["cpu", "cuda"], range(8))
    tasks = [(experiment, experiment.job(*kind)) for kind in kinds]
    assert len(list(backend.LocalBackend(jobs=16, trials_per_gpu=2).run(tasks))) == 48
    assert peaks.keys() == {None, "3", "5"}
    assert max(peaks["3"], peaks["5"]) <= 2


def test_an_overview_gets_every_folk_remedy_in_the_quick_profile():
    experiments, _ = plan(Request(["all"]))
    for experiment in experiments:
        remedies = {experiment.plugin.scenario.variant(name).remedy for name in experiment.variants}
        assert remedies >= {"clip", "lower_lr", "skip"}, experiment.plugin.name
    (alone,), _ = plan(Request(["ppo_logstd"]))
    assert alone.variants == ["baseline", "tanh_head", "grad_clip_10", "grad_clip_0.5"]
