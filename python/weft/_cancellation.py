"""Puts off a task's cancellation that has come too late for its receive.

A receive can finish in the instant before its task is cancelled. To raise CancelledError then would lose the message.
So the task gets the message, and is owed the cancellation: at its next suspension or receive, unless asyncio.timeout()
or a TaskGroup has withdrawn it by then.
"""

import asyncio
from dataclasses import dataclass
from typing import Any


@dataclass
class _Debt:
    earlier: int  # the cancellations that the task had when it began to wait
    error: BaseException


owed: dict[asyncio.Task[Any], _Debt] = {}  # for one turn of the loop at most


def count() -> int:
    task = asyncio.current_task()
    return task.cancelling() if task else 0


def put_off(error: BaseException, earlier: int) -> bool:
    """False if `error` is not a cancellation of the current task."""
    task = asyncio.current_task() if isinstance(error, asyncio.CancelledError) else None
    if task is None or task.cancelling() == 0:
        return False
    owed[task] = _Debt(min(earlier, task.cancelling() - 1), error)  # it may have been requested before the wait
    task.get_loop().call_soon(_cancel_again, task)
    return True


def raise_if_owed() -> None:
    """Without this, a task whose receives all finish at once would never see its cancellation."""
    task = asyncio.current_task() if asyncio._get_running_loop() else None
    if task is not None and (error := _take(task)):
        raise error


def _take(task: asyncio.Task[Any]) -> BaseException | None:
    debt = owed.pop(task, None)
    return debt.error if debt and task.cancelling() > debt.earlier else None


def _cancel_again(task: asyncio.Task[Any]) -> None:
    if error := _take(task):
        for each in _cancelled_through(task) if task.done() else [task]:
            each.cancel(*error.args[:1])
            each.uncancel()  # it is the same cancellation, and has been counted


def _cancelled_through(child: asyncio.Task[Any]) -> list[asyncio.Task[Any]]:
    """To cancel a task that awaits another only cancels that one. Nothing public says what a task awaits."""
    return [task for task in asyncio.all_tasks() if task.cancelling() and getattr(task, "_fut_waiter", None) is child]
