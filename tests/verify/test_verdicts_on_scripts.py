"""`nanbench verify` from start to finish, on a plain torch script and on a Stable-Baselines3 one."""

import html
import re
import shlex
from types import SimpleNamespace

import pytest

from nanbench import load_results
from support import SCRIPT_PYTHON, nanbench
from verify_support import SCRIPTS, contents, diff, repository

pytestmark = pytest.mark.slow
ZERO_THE_NANS = "    for p in policy.parameters():\n        p.grad.nan_to_num_(0, 0, 0)\n    optimizer.step()"


def verdicts(folder):
    return {each.variant: each.verdict for each in load_results(folder).verdicts}


def bandit_project(parent):
    files = {"train.py": (SCRIPTS / "bandit.py").read_text(), "checkpoints/latest.pt": "a good checkpoint"}
    return repository(parent / "project", files)


@pytest.fixture(scope="module")
def bandit(tmp_path_factory):
    home = tmp_path_factory.mktemp("bandit")
    project = bandit_project(home)
    (home / "log_softmax.diff").write_bytes(diff(project / "train.py", "softmax(-1).log()", "log_softmax(-1)  # <b>"))
    (home / "zero nans.patch").write_bytes(diff(project / "train.py", "    optimizer.step()", ZERO_THE_NANS))

    def verify(*options):
        command = ("--seeds", 3, "--score", r"reward (\S+)", "--", SCRIPT_PYTHON, "train.py", "--seed", "{seed}")
        return nanbench("verify", *options, *command, cwd=project)

    before = contents(project)
    done = verify("--patch", "../log_softmax.diff", "--patch", "../zero nans.patch", "--out", "../out")
    return SimpleNamespace(project=project, out=home / "out", verify=verify, done=done, before=before)


@pytest.mark.xdist_group("bandit")
class TestAPlainTorchScript:
    def test_the_real_fix_cures_and_the_other_masks(self, bandit):
        assert bandit.done.returncode == 0, bandit.done.stderr
        assert verdicts(bandit.out) == {"log_softmax": "cures", "zero_nans": "masks"}
        failures = [trial for trial in load_results(bandit.out).trials if trial.variant == "baseline"]
        assert {(trial.root_cause.file, trial.root_cause.code) for trial in failures} == {
            ("train.py", "log_probs = logits.softmax(-1).log()")
        }
        assert len({trial.failed_at for trial in failures}) > 1

    def test_it_says_first_what_it_will_do_and_leaves_the_folder_as_it_was(self, bandit):
        first, second, *_ = bandit.done.stderr.splitlines()
        assert ("9 runs" in first, "can change none of your files" in second) == (True, True)
        assert contents(bandit.project) == bandit.before

    def test_the_report_shows_the_patch_and_how_the_score_was_judged(self, bandit):
        page = (bandit.out / "index.html").read_text()
        assert "no worse than the baseline did before it failed" in page
        added = html.unescape(re.sub("<[^>]*>", "", "<ins" + page.partition("<ins")[2].partition("</ins>")[0]))
        assert added == "+    log_probs = logits.log_softmax(-1)  # <b>\n"

    def test_it_resumes_and_judges_only_the_variants_that_are_asked_for(self, bandit):
        again = bandit.verify("--patch", "../zero nans.patch", "--out", "../out")
        assert (again.returncode, "Trials to run: 0, reusing 6" in again.stderr) == (1, True), again.stderr
        assert verdicts(bandit.out) == {"log_softmax": "cures", "zero_nans": "masks"}

    def test_report_and_compare_read_its_results(self, bandit, cli):
        assert cli("report", bandit.out, "--out", "copy", "--csv", "trials.csv")[0] == 0
        assert load_results("copy").verdicts == load_results(bandit.out).verdicts
        code, output, _ = cli("compare", bandit.out, "copy")
        assert (code, "enough for a finding, in 3 variants" in output) == (0, True)

    def test_the_reports_command_repeats_a_trial(self, bandit):
        text = html.unescape(re.sub("<[^>]*>", "", (bandit.out / "index.html").read_text()))
        words = shlex.split(re.search("nanbench (verify .*--trial zero_nans:2 .*)", text)[1])
        assert nanbench(words[0], "--out", "../alone", *words[1:], cwd=bandit.project).returncode == 0
        (alone,) = load_results(bandit.out.with_name("alone")).trials
        (same,) = (trial for trial in load_results(bandit.out).trials if trial.key == alone.key)
        assert (alone.time_to_nan.updates, alone.score) == (same.time_to_nan.updates, same.score)


def test_a_stable_baselines_script_is_scored_by_its_episodes_and_has_its_seed_shifted(tmp_path):
    project = repository(tmp_path, {"train.py": (SCRIPTS / "reacher.py").read_text()})
    mask = "for p in model.policy.parameters():\n    p.register_hook(lambda g: g.nan_to_num(0, 0, 0))\nmodel.learn("
    patches = {"floor": ("log(3 - ", "log(3.01 - "), "zeroed": ("model.learn(", mask)}
    for name, edit in patches.items():
        (project / f"{name}.diff").write_bytes(diff(project / "train.py", *edit))
    options = ("--patch", "floor.diff", "--patch", "zeroed.diff", "--seeds", 3, "--budget", 70)
    done = nanbench("verify", *options, "--", SCRIPT_PYTHON, "train.py", cwd=project)
    assert done.returncode == 0, done.stderr
    (out,) = (project / "reports").iterdir()
    assert verdicts(out) == {"floor": "cures", "zeroed": "masks"}
    trials = {(trial.variant, trial.seed): trial for trial in load_results(out).trials}
    baseline, zeroed = ([trials[name, seed].time_to_nan for seed in range(3)] for name in ("baseline", "zeroed"))
    assert len({time.updates for time in baseline}) > 1
    assert [(time.updates, time.env_steps) for time in baseline] == [(time.updates, time.env_steps) for time in zeroed]
    assert (trials["floor", 0].updates, trials["floor", 0].env_steps) == (70, 35 * 32)
    assert trials["baseline", 0].detections["env_io"] == baseline[0].updates
    assert not (project / "model.zip").exists()


@pytest.mark.exhaustive
def test_the_command_that_a_diagnosis_ends_with_tries_its_edit(tmp_path):
    project = bandit_project(tmp_path)
    diagnosed = nanbench("diagnose", "--", SCRIPT_PYTHON, "train.py", cwd=project)
    _, verb, *words = shlex.split(diagnosed.stderr.splitlines()[-1])
    done = nanbench(verb, "--seeds", 3, "--out", "out", *words, cwd=project)
    assert done.returncode == 0, done.stderr
    assert verdicts(project / "out") == {"log_softmax": "prevents"}  # Without a score, no cure is claimed.


@pytest.mark.exhaustive
def test_none_of_the_usual_remedies_holds(tmp_path):
    project = bandit_project(tmp_path)
    done = nanbench("verify", "--remedies", "--seeds", 3, "--out", "out", "--", SCRIPT_PYTHON, "train.py", cwd=project)
    assert (done.returncode, "updates would settle it" in done.stdout) == (1, True), done.stderr
    assert verdicts(project / "out") == {"clip": "no_effect", "lower_lr": "inconclusive", "skip": "masks"}
