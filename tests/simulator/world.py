"""Virtual time, and processes whose threads take turns on it."""

import heapq
import itertools
import random

from greenlet import getcurrent, greenlet

# A process wakes late, as on a busy machine. That also saves most of its idle turns.
MOST_LATE_S = 2.0


class Killed(BaseException):
    """Unwinds a thread after SIGKILL. Whatever it tries to do on its way out raises this again."""


class World:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.now = 1000.0
        self.trace = []
        self._events = []
        self._order = itertools.count()
        self._main = getcurrent()

    def note(self, text):
        self.trace.append(f"{self.now:9.2f} {text}")

    def after(self, seconds, action, *arguments):
        heapq.heappush(self._events, (self.now + seconds, next(self._order), action, arguments))

    def run(self, until, most_s):
        """Says whether `until` came true."""
        deadline = self.now + most_s
        while not until():
            if not self._events or self._events[0][0] > deadline:
                self.now = deadline
                return False
            self.now, _, action, arguments = heapq.heappop(self._events)
            action(*arguments)
        return True

    @property
    def process(self):
        """The one that is running, or None for the world's own doings."""
        return getattr(getcurrent(), "process", None)

    def wait(self, seconds, waiters=None):
        """Suspends the running thread until the time is up, or until `wake(waiters)`."""
        thread = getcurrent()
        thread.process.check_alive()
        thread.turn = turn = next(self._order)
        if waiters is not None:
            waiters[thread] = turn
        if seconds is not None:
            self.after(seconds, self.resume, thread, turn)
        self._main.switch()
        thread.process.check_alive()

    def doze(self, seconds, waiters=None):
        is_late = seconds and not self.process.is_hurried
        self.wait(seconds + self.chance.uniform(0, MOST_LATE_S) if is_late else seconds, waiters)

    def wake(self, waiters):
        for thread, turn in waiters.items():
            self.after(0, self.resume, thread, turn)
        waiters.clear()

    def resume(self, thread, turn):
        if thread.turn == turn and not thread.dead:
            thread.turn = None
            thread.switch()

    def spawn(self, process, work):
        def run():
            try:
                process.check_alive()
                work()
            except Killed:
                pass

        thread = greenlet(run, self._main)
        thread.process, thread.turn = process, next(self._order)
        process.threads.append(thread)
        self.after(0, self.resume, thread, thread.turn)


class Process:
    def __init__(self, world, name, main, on_exit):
        """`on_exit` hears the exit code, or None after SIGKILL."""
        self.world, self.name = world, name
        self.threads = []
        self.is_alive = True
        self.is_hurried = False
        self.fuse = None  # how many more effects it has before it is killed
        self.hear_signal = None
        self._on_exit = on_exit
        world.spawn(self, lambda: self._end(main()))

    def check_alive(self):
        if not self.is_alive:
            raise Killed

    def step(self):
        """Called on each side of each effect."""
        if self.fuse is not None and self.is_alive:
            self.fuse -= 1
            if self.fuse < 0:
                self.kill()
        self.check_alive()

    def kill(self):
        self._end(None)

    def signal(self, number):
        self.is_hurried = True
        if self.hear_signal:
            self.hear_signal(number)
        else:
            self.kill()

    def _end(self, code):
        if self.is_alive:
            self.is_alive = False
            self.world.note(f"{self.name} {'is killed' if code is None else f'exits with {code}'}")
            self.world.wake({thread: thread.turn for thread in self.threads})
            self.world.after(0, self._on_exit, self, code)
