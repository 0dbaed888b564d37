"""Where a routine's threads come from.

    start(team):
        if a thread lingers: put the team in the mailbox, and take it back if none takes it at once
        if none has taken it: create a detached thread on helper(team)

    helper(team):
        while there is a team:
            team.worker(team)
            team = what it can take from the mailbox within a millisecond

Lingering keeps a core awake between calls that follow closely, as in serving. A hypervisor often
wakes a virtual core on the same physical core as its waker, which halves the speed of a short call.
No call depends on a lingering thread, so a forked child, which has none, needs only a new mailbox.
"""

import ctypes
from dataclasses import dataclass
from functools import cache
from typing import Generic, NamedTuple, TypeVar

from backends.cpu.barriers import Waiter, add_atomically, exchange, load_atomically
from backends.cpu.builder import WORD_BYTES, Builder, Kernel
from backends.cpu.values import INT32, WORD, Int, Mask, call_external
from backends.forking import at_fork

F = TypeVar("F")

# The indices of a team's words, which are far enough apart to have a cache line each.
WORDS_APART = 16
NEXT_THREAD, STARTED, ARRIVALS, UNFINISHED, MAILBOX, CLAIMS = range(0, 6 * WORDS_APART, WORDS_APART)
_OFFER, _LINGERING, _MAILBOX_WORDS = range(3)  # and those of the mailbox
_LINGER_NS = 1_000_000
_OFFER_SPINS = 1000


class Team(NamedTuple, Generic[F]):
    stages: F
    stage_count: F
    threads: F
    worker: F
    helper: F
    counters: F


@cache
def mailbox_address() -> int:
    """It is never freed, since a thread may linger while Python exits."""
    allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
    return int(allocate(("PyMem_RawCalloc", ctypes.pythonapi))(_MAILBOX_WORDS, WORD_BYTES))


at_fork(after_in_child=mailbox_address.cache_clear)


def start(code: Builder, address: Int, team: Team[Int], waiter: Waiter) -> Mask:
    """Has one more thread run the team's worker, and says whether there is one.

    UNFINISHED counts down for each, and up again once it has last touched the team.
    """
    counters = code.words(team.counters)
    mailbox, status = code.words(counters[MAILBOX]), code.variable(code.word(1))
    offer = mailbox + _OFFER
    add_atomically(code, counters + UNFINISHED, -1)
    with (
        code.when(load_atomically(code, mailbox + _LINGERING) > 0),
        code.when(exchange(code, offer, 0, address)),
    ):
        spins = code.variable(code.word(0))
        with code.repeat_while(
            lambda: load_atomically(code, offer).equals(address) & (spins.value < _OFFER_SPINS)
        ):
            spins.value += 1
            waiter.pause()
        # This may take back a teammate's offer, if its own was taken. The count is still right.
        status.value = exchange(code, offer, address, 0).to(WORD)
    with code.when(status.value > 0):
        handle = code.local_words(1)
        arguments = [handle.raw, WORD(0), team.helper.raw, address.raw]
        result = call_external(code.raw, "pthread_create", INT32.raw, arguments)
        status.value = Int(code.raw, result).to(WORD)
        with code.when(status.value.equals(0)):
            call_external(code.raw, "pthread_detach", INT32.raw, [handle[0].raw])
    with code.when(~status.value.equals(0)):
        add_atomically(code, counters + UNFINISHED)
    return status.value.equals(0)


@dataclass(frozen=True)
class Helper(Kernel):
    """What each thread runs, other than the caller's."""

    dtype: str = "float32"
    arity = 1

    def emit(self, code: Builder) -> None:
        address, waiter = code.variable(code.arguments[0]), Waiter(code)
        with code.repeat_while(lambda: ~address.value.equals(0)):
            team = code.record(Team[Int], address.value)
            counters = code.words(team.counters)
            mailbox = code.words(counters[MAILBOX])
            code.call(team.worker, address.value)
            add_atomically(code, mailbox + _LINGERING)
            add_atomically(code, counters + UNFINISHED)
            address.value, start_ns = code.word(0), waiter.now_ns()

            def keeps_waiting() -> Mask:
                elapsed_ns = waiter.now_ns() - start_ns
                return address.value.equals(0) & (elapsed_ns >= 0) & (elapsed_ns < _LINGER_NS)

            with code.repeat_while(keeps_waiting):
                call_external(code.raw, "sched_yield", INT32.raw, [])
                offered = load_atomically(code, mailbox + _OFFER)
                with code.when(~offered.equals(0)):
                    address.value = exchange(code, mailbox + _OFFER, offered, 0).choose(offered, 0)
            add_atomically(code, mailbox + _LINGERING, -1)
