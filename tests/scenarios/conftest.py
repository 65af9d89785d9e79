import contextlib
import functools

import pytest

from nanbench.bench.launcher import Launcher
from nanbench.bench.plan import Request, plan
from support import run_trial

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


@pytest.fixture(params=DEVICES)
def device(request):
    return request.param


@pytest.fixture(scope="module")
def launcher_for():
    """Tests of one scenario share its server, whose imports can take longer than their trials."""
    with contextlib.ExitStack() as launchers:
        yield functools.cache(lambda source: launchers.enter_context(Launcher(source)))


@pytest.fixture
def trial_of(device, launcher_for):
    def run(scenario, variant="baseline", seed=0, **settings):
        (experiment,), _ = plan(Request([scenario], assignments=[f"{k}={v}" for k, v in settings.items()]))
        launcher = launcher_for(experiment.plugin.source)
        trial = run_trial(experiment.record, experiment.job(variant, device, seed), launcher.run)
        assert trial.usable, f"{trial.reason}\n{trial.exception and trial.exception.traceback}"
        return trial

    def first_failure(scenario, by_route=lambda trial: True, **settings):
        """Which seeds fail, when, and whether by a rarer route, differs between processors."""
        attempts = (run(scenario, seed=seed, **settings) for seed in range(4))
        return next(trial for trial in attempts if trial.status == "failed" and by_route(trial))

    run.first_failure = first_failure
    return run
