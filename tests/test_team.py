"""When a call gets the team of threads, and that its bits are the same either way. The clock here is made up."""

import pytest
import reference as ref
from calls import ELEMENTWISE, ROWWISE
from samples import pick
from threadpoolctl import ThreadpoolController

import pykernels as pk
from pykernels._runtime.team import POLICY, Policy

US, MS = 1e-6, 1e-3
START = 100.0


@pytest.fixture(scope="module")
def threads():
    return ThreadpoolController()


@pytest.mark.skipif(pk.get_num_threads() < 2, reason="needs two threads")
@pytest.mark.parametrize("call", ELEMENTWISE + ROWWISE, ids=str)
def test_the_team_gives_the_bits_of_one_thread(call, threads):
    # Kernels on bytes need more elements to be worth a team.
    shapes = [(1201, 1009)] + ([(1, 600_011), (100_003, 3)] if call in ROWWISE else [])
    for shape in pick(shapes, shapes[:1]):
        operands, results = call.operands(shape), []
        call(*operands)  # a first call may also fill a table, which would count as a call
        for count in pick([1, 2, 3], [1, 2]):
            POLICY.forget()
            before = POLICY.team_calls
            with threads.limit(limits=count):
                results.append(call(*operands))
            assert (POLICY.team_calls > before) == (count > 1), f"{count} threads on {shape}"
            ref.assert_same_bits(results[-1], results[0], f"{count} threads")


def gets_team(policy, time, seconds):
    return policy.add_to_run(time, seconds) >= policy.price(time)


@pytest.fixture
def policy():
    """One whose team of two finished a call at START, at no loss."""
    policy = Policy()
    policy.note_call(START - MS, START, 2, MS / 2)
    return policy


@pytest.mark.once
class TestPolicy:
    def test_the_first_large_call_starts_the_team(self):
        policy = Policy()
        policy.note_others(START, 8, 0)
        assert gets_team(policy, START, 10 * US)

    def test_a_team_that_is_awake_takes_any_large_call(self, policy):
        assert gets_team(policy, START + 0.29 * MS, 10 * US)

    def test_a_sleeping_team_is_woken_for_50_microseconds(self, policy):
        assert not gets_team(policy, START + 0.31 * MS, 49 * US)
        assert gets_team(policy, START + 0.31 * MS, 51 * US)

    @pytest.mark.parametrize(("pause", "expected"), [(US, [False, False, True]), (MS, [False] * 3)])
    def test_calls_count_together_if_they_are_back_to_back(self, policy, pause, expected):
        choices = []
        for call in range(3):
            time = START + 1 + call * (20 * US + pause)
            choices.append(gets_team(policy, time, 20 * US))
            policy.note_call(time, time + 20 * US, 1, 0)
        assert choices == expected

    def test_other_threads_keep_the_team_from_short_calls_for_a_while(self, policy):
        policy.note_others(START, 1, 0)
        assert not gets_team(policy, START + 0.19, 9.9 * MS)
        assert gets_team(policy, START + 0.19, 10.1 * MS)
        assert gets_team(policy, START + 0.21, 51 * US)

    @pytest.mark.parametrize(("busy", "spare", "expected"), [(0.05, 0, True), (2, 2, True), (3, 2, False)])
    def test_other_threads_may_use_the_cores_that_the_team_leaves(self, policy, busy, spare, expected):
        policy.note_others(START, busy, spare)
        assert gets_team(policy, START + MS, MS) == expected

    @pytest.mark.parametrize(("losses", "expected"), [([19], True), ([11, 11], False), ([11, -5, 11], True)])
    def test_the_team_rests_after_losing_20_milliseconds_more_than_it_gained(self, policy, losses, expected):
        for call, lost in enumerate(losses, 1):
            policy.note_call(START + call, START + call + (20 + lost) * MS, 2, 10 * MS)
        assert gets_team(policy, START + len(losses) + 0.1, MS) == expected
        assert gets_team(policy, START + len(losses) + 0.3, MS)

    def test_gains_are_not_saved_up(self, policy):
        policy.note_call(START + 1, START + 2, 2, 1)
        policy.note_call(START + 3, START + 3 + 23 * MS, 2, MS)
        assert not gets_team(policy, START + 3.1, MS)
