"""The other process of a test, and programs that a test runs whole."""

import asyncio
import inspect
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import time

import numpy

import weft

PATIENCE = 60  # seconds; only a hang takes this long
HELLO, SYNC, TAG, OTHER = 1 << 63, 1 << 62, 7, 8
SMALL, STREAMED, LARGE = 100, 100_000, 3 << 20  # one size for each protocol


def pattern(size, seed=0):
    return numpy.random.default_rng(seed).integers(256, size=size, dtype="uint8")


def sync(worker, peer):
    """Both ends call it, and each returns once the other has."""
    peer.send(SYNC, b"").get()
    worker.receive(SYNC, from_=peer).get()


async def meet_again(worker, peer):
    await peer.send(SYNC, b"")
    await worker.receive(SYNC, from_=peer)


def idle(worker, peer):
    """Calls Weft no more, until it is killed."""
    time.sleep(PATIENCE)


class Far:
    def __init__(self, function, **options):
        context = multiprocessing.get_context("fork")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=self._run, args=(function, options, theirs))
        self._process.start()
        theirs.close()
        self._status = 0
        self._ends_itself = function is not idle
        self.address = self._pipe.recv()

    @staticmethod
    def _run(function, options, pipe):
        with weft.Worker(**options) as worker:
            pipe.send(worker.address)
            result = function(worker, worker.receive(HELLO).get().peer)
            if inspect.iscoroutine(result):
                asyncio.run(result)

    def signal(self, number):
        os.kill(self._process.pid, number)

    def kill(self):
        self._status = -signal.SIGKILL
        self._process.kill()
        self._process.join()

    def finish(self):
        if not self._ends_itself:
            self.kill()
        self._process.join(PATIENCE)
        status = self._process.exitcode
        self._process.kill()
        self._pipe.close()
        assert status == self._status, "the other process has failed"


def start_program(source, *arguments, **variables):
    """In development mode, whose allocator spoils memory that has been freed."""
    return subprocess.Popen([sys.executable, "-X", "dev", "-c", textwrap.dedent(source), *arguments], text=True,
                            env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def finish_program(process):
    """Its output and its errors, once it has succeeded."""
    try:
        output, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output, errors


def run_quietly(source, *arguments, **variables):
    output, errors = finish_program(start_program(source, *arguments, **variables))
    assert errors == "", errors
    return output
