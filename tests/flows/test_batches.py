"""Many steps in one task, and in one commit."""

import errno
import threading
from itertools import count

import pytest

from tokenmill import InputError
from tokenmill.flows.base import recorded_flow
from tokenmill.flows.results import FlowResult
from tokenmill.flows.settings.base import FlowSettings
from tokenmill.json_records import JsonRecord
from tokenmill.storage.recorder import Recorder
from tokenmill.storage.registry import Registry
from tokenmill.storage.store.base import Store
from tokenmill.tasks import batches, runners
from tokenmill.tasks.runners import Runner
from tokenmill.tasks.steps import Declaration, Step

STEPS = 40


class Square(JsonRecord):
    value: int


@pytest.fixture
def squares(prefect_api, tmp_path, monkeypatch):
    """Run 40 steps on one thread. Unless `seconds` is given, all but the first two fit in one task."""
    monkeypatch.setattr(batches, "_perform", batches._perform.with_options(retry_delay_seconds=0))
    submit, tasks = Runner.submit, []
    monkeypatch.setattr(Runner, "submit", lambda *call: tasks.append(call[1].task_run_name) or submit(*call))

    def call(before=lambda number: None, seconds=1e9):
        monkeypatch.setattr(Runner, "task_seconds", (seconds, seconds))
        ran = []

        class Probe(Step[Square]):
            declaration = Declaration("probe", 1, "square {number}", "Probing")
            number: int

            def run(self, store, folder):
                before(self.number)
                ran.append(self.number)
                (folder / "last digit").write_text(str(self.number % 10))  # so that some artifacts are equal
                return Square(value=self.number**2)

        @recorded_flow("probe")
        def probe(run, settings: FlowSettings):
            for number, done in enumerate(run.steps(map(Probe, range(STEPS)))):
                assert done.output.value == number**2
                assert run.store.file(done.artifact.files[0]).read_text() == str(number % 10)
            return FlowResult()

        probe(FlowSettings(home=str(tmp_path), workers=1))
        return ran

    call.tasks = tasks
    return call


def test_quick_steps_share_a_task_and_a_commit_and_each_has_its_row(squares, tmp_path, monkeypatch):
    record, commits = Recorder.record_steps, []
    monkeypatch.setattr(Recorder, "record_steps", lambda *call: commits.append(call[1]) or record(*call))
    assert squares() == list(range(STEPS))
    assert squares.tasks in (["square 0", "square 1", "square 2 (+37)"], ["square 0", "square 1 (+38)"])
    assert len(commits) <= 3
    with Registry(tmp_path) as registry:
        assert {step.name for step in registry.steps(registry.runs()[0].id)} == {f"square {n}" for n in range(STEPS)}
    assert squares() == []


def test_the_steps_before_a_failure_in_its_task_are_kept(squares):
    def refuse(number):
        if number == 30:
            raise InputError("a.jsonl, line 3: bad")

    with pytest.raises(InputError, match=r"^a\.jsonl, line 3: bad$"):
        squares(refuse)
    assert squares() == list(range(30, STEPS))


def test_each_step_of_a_task_has_its_own_retries_and_none_is_done_twice(squares):
    tries = {number: count() for number in (10, 20, 30)}

    def falter(number):
        if number in tries and next(tries[number]) < 3:
            raise OSError(errno.EIO, "I/O error")

    assert squares(falter) == list(range(STEPS))


def test_a_task_that_overruns_hands_back_the_steps_that_it_has_not_begun(squares, monkeypatch):
    submit = Runner.submit
    monkeypatch.setattr(batches, "MAX_STEPS", 20)
    monkeypatch.setattr(Runner, "submit", lambda self, task, batch: submit(self, task, batch._replace(seconds=-1)))
    assert (sorted(squares()), len(squares.tasks)) == (list(range(STEPS)), STEPS)


def test_a_step_holds_a_turn_to_run_and_none_to_store_its_files(prefect_api, tmp_path, monkeypatch):
    """With two workers, three steps can be storing at once only if storing takes no turn."""
    all_storing, put = threading.Barrier(3, timeout=60), Store.put
    turn = threading.local()

    class Turns(threading.Semaphore):
        def __enter__(self):
            turn.held = self.acquire()

    monkeypatch.setattr(runners, "Semaphore", Turns)
    monkeypatch.setattr(Store, "put", lambda *call: (all_storing.wait(), put(*call))[1])

    class Probe(Step[Square]):
        declaration = Declaration("probe", 1, "square {number}", "Probing")
        number: int

        def run(self, store, folder):
            assert vars(turn).pop("held")
            (folder / "number").write_text(str(self.number))
            return Square(value=self.number**2)

    @recorded_flow("probe")
    def probe(run, settings: FlowSettings):
        assert [done.output.value for done in run.steps(map(Probe, range(3)))] == [0, 1, 4]
        return FlowResult()

    probe(FlowSettings(home=str(tmp_path), workers=2))


@pytest.mark.parametrize(("step_seconds", "most"), [(0.01, 200), (0.5, 4), (60, 1)])
def test_tasks_are_bounded_in_time_and_shrink_toward_the_end(step_seconds, most):
    backlog = batches.Backlog(dict.fromkeys(map(str, range(2000)), 1 << 20))
    tasks = []
    while backlog:
        tasks.append(keys := backlog.take(slots=4, shortest=0, longest=2.001))
        backlog.settle(keys, len(keys), len(keys) * step_seconds)
    lengths = list(map(len, tasks))
    assert (lengths[0], max(lengths), lengths[-4:]) == (1, most, [1] * 4)
    assert sorted(int(key) for keys in tasks for key in keys) == list(range(2000))
