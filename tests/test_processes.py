"""The real command with real workers: the same records whatever happens, and nothing left behind."""

import os
import random
import resource
import signal
import site
import time
import venv
from pathlib import Path

import psutil
import pytest

from beam_pipelines.cli import main
from lensmill.datasets.verify import verify
from tests.support import finish, recipe_file, shards, snapshot, start, wait_for

SIZE = {"count": 6000, "examples_per_shard": 250}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """A recipe of a few seconds, and the shards that an undisturbed run in one process gives."""
    folder = tmp_path_factory.mktemp("job")
    recipe = recipe_file(folder, **SIZE)
    assert main(["run", str(recipe), f"--output_dir={folder}/out", "--direct_running_mode=in_memory"]) == 0
    return recipe, shards(folder / "out")


def under_way(recipe, out, *flags, **options):
    """Starts a run, and returns it and its workers once it has written another shard."""
    before = len(list(out.glob("*/*.tfrecords")))
    process = start("run", recipe, "--output_dir", out, "--direct_num_workers=2", *flags, **options)
    wait_for(lambda: len(list(out.glob("*/*.tfrecords"))) > before or process.poll() is not None)
    assert process.poll() is None, process.stdout.read()
    return process, psutil.Process(process.pid).children(recursive=True)


def assert_gone(workers):
    def is_gone(worker):
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(is_gone, workers)), seconds=10)


def assert_resumes(lensmill, job, out):
    recipe, expected = job
    assert shards(out).items() < expected.items()
    written = {path: path.stat().st_mtime_ns for path in out.glob("*/*.tfrecords")}
    lensmill("run", recipe, "--output_dir", out)
    assert shards(out) == expected
    assert all(path.stat().st_mtime_ns == when for path, when in written.items())
    assert not [found.problems for found in verify(str(out)) if found.problems]
    assert not snapshot(out, "**/*partial") and not (out / "_work").exists()


def test_two_workers_from_an_awkward_path_give_the_same_bytes(job, tmp_path, lensmill):
    home = tmp_path / "my énv [1]"
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/python*/site-packages")
    (packages / "outer.pth").write_text(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")
    (tmp_path / "transforms.py").write_text("raise SystemExit('a module of the user hid ours')")
    out = tmp_path / "résultats [2] *"
    process, workers = under_way(job[0], out, python=home / "bin" / "python", cwd=tmp_path)
    process.send_signal(signal.SIGSTOP)
    try:
        assert len(workers) == 2
        assert not [m.path for worker in workers for m in worker.memory_maps() if "libtensorflow" in m.path]
        assert "another run is writing" in lensmill(
            "run", job[0], "--output_dir", out, "--overwrite", status=2
        )
    finally:
        process.send_signal(signal.SIGCONT)
    assert "lenses 6,000/6,000" in finish(process)
    assert shards(out) == job[1]
    assert_gone(workers)


@pytest.mark.parametrize("mode", ["multi_processing", "multi_threading"])
def test_a_local_run_listens_only_where_its_own_user_can_reach(job, tmp_path, mode):
    (temporary := tmp_path / ("long" * 30 if mode == "multi_threading" else "é%20")).mkdir()
    flag, environment = f"--direct_running_mode={mode}", os.environ | {"TMPDIR": str(temporary)}
    process, workers = under_way(job[0], tmp_path / "out", flag, env=environment)
    try:
        driver = psutil.Process(process.pid)
        assert not [found for each in (driver, *workers) for found in each.net_connections("inet")]
        (folder,) = {Path(found.laddr).parent for found in driver.net_connections("unix") if found.laddr}
        assert folder.stat().st_mode & 0o777 == 0o700
    finally:
        finish(process)
    assert shards(tmp_path / "out") == job[1] and not folder.exists()


@pytest.mark.parametrize("which", [0, 1], ids=["first", "forked"])
def test_a_killed_worker_ends_the_run(job, tmp_path, lensmill, which):
    process, workers = under_way(job[0], tmp_path)
    assert workers[1].ppid() == workers[0].pid
    workers[which].kill()
    process.wait(30)
    assert "was killed by SIGKILL" in finish(process, status=1)
    assert_gone(workers)
    assert_resumes(lensmill, job, tmp_path)


def test_ctrl_c(job, tmp_path, lensmill):
    process, workers = under_way(job[0], tmp_path)
    for each in (process, *workers):
        each.send_signal(signal.SIGINT)
    assert "interrupted" in finish(process, status=130)
    assert_gone(workers)
    assert not snapshot(tmp_path, "**/*partial")
    assert_resumes(lensmill, job, tmp_path)


def test_a_driver_killed_at_random_moments(job, tmp_path, lensmill):
    rng = random.Random(0)
    for _ in range(2):
        process, workers = under_way(job[0], tmp_path)
        time.sleep(rng.uniform(0, 0.3))
        process.kill()
        finish(process, status=-signal.SIGKILL)
        assert_gone(workers)
    assert "unfinished" in lensmill("verify", tmp_path / "train", status=1)
    assert_resumes(lensmill, job, tmp_path)


def test_a_disk_that_takes_no_more(job, tmp_path, lensmill):
    """A limit on the size of files stands in for a full disk: writes fail in the same place."""
    process, workers = under_way(job[0], tmp_path)
    for worker in workers:
        worker.rlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    assert "tfrecords: cannot be written" in finish(process, status=1)
    assert_gone(workers)
    assert not snapshot(tmp_path, "**/*partial")
    assert_resumes(lensmill, job, tmp_path)


def test_a_mistake_found_in_a_worker_is_one_message(tmp_path):
    recipe = recipe_file(tmp_path, max_attempts=1)
    printed = finish(
        start("run", recipe, "--output_dir", tmp_path / "out", "--direct_num_workers=1"), status=2
    )
    assert printed.splitlines()[-1].startswith("lensmill: error: selection: none of 1 candidates")
    assert "while running" not in printed
