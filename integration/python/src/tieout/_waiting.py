"""Lets Ctrl-C and Jupyter's interrupt end a wait. pyarrow holds a signal back until its call returns."""

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread, current_thread, main_thread
from typing import TypeVar

T = TypeVar("T")


def in_background(call: Callable[[], T]) -> Future[T]:
    """The program's exit does not wait for it, as it would for an executor's thread."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, name="tieout", daemon=True).start()
    return outcome


def interruptible(call: Callable[[], T]) -> T:
    """After an interrupt the call goes on unheard, at most until its time-out."""
    if current_thread() is not main_thread():
        return call()
    return in_background(call).result()
