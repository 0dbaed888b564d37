"""How a thread waits for the others.

It spins for a while, and then yields between polls. Yielding costs nothing while cores are free,
but gives a whole time slice to any other process that is busy. So once a yield has taken long, it
sleeps between polls for a while, since the scheduler favours a thread that wakes from sleep. Always
sleeping would slow a step on free cores by several percent.

A yield also takes long when a hypervisor takes the core away. Sleeping then does harm, since an
idle virtual core is slow to be woken. So only a yield that switched to another thread counts.
"""

from llvmlite import ir

from backends.cpu.builder import WORD_BYTES, Builder
from backends.cpu.values import INT32, WORD, Int, Mask, Pointer, call_external

_SPINS = 1000
_PREEMPTED_NS = 500_000  # a yield that lasts this long may have let something else run
_SLEEPS = 1000
_FULL_SYSTEM = 15  # the option of aarch64's isb, which serves there as x86's pause does
_TIME_UTC = 1
_RUSAGE_THREAD = 1
_RUSAGE_WORDS = 18  # of struct rusage, whose last field counts involuntary context switches


def load_atomically(code: Builder, word: Pointer[Int]) -> Int:
    return Int(code.raw, code.raw.load_atomic(word.raw, "acquire", WORD_BYTES, typ=WORD.raw))


def add_atomically(code: Builder, word: Pointer[Int], step: Int | int = 1) -> Int:
    """Gives what the word held before."""
    return Int(code.raw, code.raw.atomic_rmw("add", word.raw, code.word(step).raw, "acq_rel"))


def exchange(code: Builder, word: Pointer[Int], expected: Int | int, new: Int | int) -> Mask:
    """Compare-and-swap, which says whether it swapped."""
    old, wanted = code.word(expected).raw, code.word(new).raw
    outcome = code.raw.cmpxchg(word.raw, old, wanted, "acq_rel", "acquire")
    return Int(code.raw, code.raw.extract_value(outcome, 0)).equals(expected)


class Waiter:
    """Emits the waits of one thread."""

    def __init__(self, code: Builder) -> None:
        self._code, self._time = code, code.local_words(2)
        self._usage = code.local_words(_RUSAGE_WORDS)
        self._usage[_RUSAGE_WORDS - 1] = code.word(0)  # for systems with no count by thread
        self._sleeps_left = code.variable(code.word(0))

    def wait_until(self, word: Pointer[Int], least: Int | int) -> Int:
        """The word's value, once it has reached `least`."""
        code = self._code
        self.spin_until(word, least)
        with code.repeat_while(lambda: load_atomically(code, word) < least):
            self._yield()
        return load_atomically(code, word)

    def spin_until(self, word: Pointer[Int], least: Int | int) -> None:
        """It gives up after some tens of microseconds."""
        code = self._code
        spins = code.variable(code.word(0))
        with code.repeat_while(
            lambda: (load_atomically(code, word) < least) & (spins.value < _SPINS)
        ):
            spins.value += 1
            self.pause()

    def pause(self) -> None:
        code = self._code
        if code.target.is_x86:
            call_external(code.raw, "llvm.x86.sse2.pause", ir.VoidType(), [])
        elif code.target.is_arm:
            call_external(code.raw, "llvm.aarch64.isb", ir.VoidType(), [INT32(_FULL_SYSTEM)])

    def _yield(self) -> None:
        code, sleeps_left = self._code, self._sleeps_left
        is_contended = sleeps_left.value > 0
        with code.when(is_contended):
            call_external(code.raw, "usleep", INT32.raw, [INT32(1)])
            sleeps_left.value -= 1
        with code.when(~is_contended):
            switches, start_ns = self._context_switches(), self.now_ns()
            call_external(code.raw, "sched_yield", INT32.raw, [])
            with (
                code.when(self.now_ns() - start_ns > _PREEMPTED_NS),
                code.when(self._context_switches() > switches),
            ):
                sleeps_left.value = code.word(_SLEEPS)

    def _context_switches(self) -> Int:
        arguments = [INT32(_RUSAGE_THREAD), self._usage.raw]
        call_external(self._code.raw, "getrusage", INT32.raw, arguments)
        return self._usage[_RUSAGE_WORDS - 1]

    def now_ns(self) -> Int:
        call_external(self._code.raw, "timespec_get", INT32.raw, [self._time.raw, INT32(_TIME_UTC)])
        return self._time[0] * 10**9 + self._time[1]
