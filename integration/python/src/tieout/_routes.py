"""Where a call goes: to the one address, or to whichever of several leads."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from pyarrow import flight

from tieout._errors import (
    Error,
    InvalidError,
    PermissionDeniedError,
    TimedOutError,
    UnauthenticatedError,
    UnavailableError,
    translated,
)
from tieout._waiting import in_background, interruptible

T = TypeVar("T")

# How a standby starts its answer to any call, of which it has then done nothing.
NOT_LEADER = "this tieout is not the leader"
# The most that a probe may take. It is under the default lease, so a frozen leader is noticed before it is replaced.
PROBE_SECONDS = 5.0
# Between two probes of one address, and the last leader's head start over the others.
PAUSE_SECONDS = 0.25
# While a call is unanswered, its leader is probed this often.
WATCH_SECONDS = 2.0
# Or a request that brings down each leader that takes it would go round for ever.
MAX_SENDS = 10


@dataclass(frozen=True, eq=False)
class Channel:
    """It connects at its first call. Dropping it closes it, once the calls that are under way have ended."""

    location: str
    flight: flight.FlightClient


Dial = Callable[[str], Channel]


class NoLeaderError(UnavailableError):
    """The wait for a leader is over, so this is never a reason to send again."""


def is_from_standby(error: UnavailableError) -> bool:
    return str(error).startswith(NOT_LEADER)


def is_from_leader(error: Error | None) -> bool:
    """Of a probe. A refused token counts, as every other address would refuse it too."""
    return error is None or isinstance(error, UnauthenticatedError | PermissionDeniedError)


def probe(channel: Channel, options: flight.FlightCallOptions, seconds: float) -> Error | None:
    """Every role may list the actions."""
    try:
        with translated():
            channel.flight.list_actions(options)
    except TimedOutError:
        return TimedOutError(f"did not answer within {seconds:g} s")
    except Error as error:
        return error
    return None


class Direct:
    """One address. Nothing is waited for, and nothing is sent again."""

    def __init__(self, location: str, dial: Dial, options: flight.FlightCallOptions, seconds: float) -> None:
        self._dial, self._channel, self._is_closed = dial, dial(location), False
        if error := probe(self._channel, options, seconds):
            raise TimedOutError(f"{location} {error}") if isinstance(error, TimedOutError) else error

    def close(self) -> None:
        self._is_closed = True
        self._channel.flight.close()

    def send(self, attempt: Callable[[Channel], T], *, is_repeatable: bool) -> T:
        channel = self._channel
        try:
            with translated():
                return attempt(channel)
        except UnavailableError as error:
            # Behind a load balancer, the connection would stay with a process that no longer leads.
            if is_from_standby(error) and not self._is_closed:
                self._channel = self._dial(channel.location)
            raise

    def wait(self, channel: Channel, call: Callable[[], T]) -> T:
        with translated():
            return interruptible(call)


class Following:
    """Addresses of which at most one leads. Threads share only hints, so there is no lock."""

    def __init__(
        self,
        locations: Sequence[str],
        dial: Dial,
        options: flight.FlightCallOptions,
        probe_seconds: float,
        leader_wait: float,
    ) -> None:
        self._dial, self._options, self._probe_seconds, self._leader_wait = dial, options, probe_seconds, leader_wait
        self._locations = list(dict.fromkeys(locations))
        self._channels: dict[str, Channel] | None = {location: dial(location) for location in self._locations}
        self._last_leader: str | None = None
        self.send(lambda _: None, is_repeatable=True)

    def close(self) -> None:
        # Not `FlightClient.close`, which would free what a probe in the background may be about to use.
        self._channels = None

    def send(self, attempt: Callable[[Channel], T], *, is_repeatable: bool) -> T:
        """Runs `attempt` on the leader, and again on the next one if that is safe. It must block only in `wait`."""
        failed: list[Channel] = []
        while True:
            # Before every call: once a change is sent to a leader that has gone, nobody can say that it did not arrive.
            channel = self._leader()
            try:
                with translated():
                    return attempt(channel)
            except UnavailableError as error:
                if is_from_standby(error):
                    self._redial(channel)
                elif not is_repeatable:
                    raise UnavailableError(
                        f"{error} (the request went to {channel.location} and may have been carried out, "
                        "so it was not sent again)"
                    ) from None
                # A channel that has passed every probe since it last failed has a leader, whose own answer this is.
                if isinstance(error, NoLeaderError) or channel in failed or len(failed) + 1 == MAX_SENDS:
                    raise UnavailableError(str(error)) from None
                failed.append(channel)
            time.sleep(PAUSE_SECONDS)

    def wait(self, channel: Channel, call: Callable[[], T]) -> T:
        """A frozen leader never fails a call, so this stops waiting once another leads. The call goes on unheard."""
        outcome = in_background(call)
        while not wait([outcome], WATCH_SECONDS).done:
            if self._still_leads(channel, outcome):
                continue
            self._redial(channel)
            if not (found := self._search(None, outcome)):
                break
            leader = found[0].location
            # At the same address is either the same process, awake again, or another that has taken its name.
            if not (outcome.done() or (leader == channel.location and self._still_leads(channel, outcome))):
                raise UnavailableError(f"{channel.location} gave no answer, and a new leader is at {leader}")
        with translated():
            return outcome.result()

    def _probe(self, channel: Channel) -> Future[Error | None]:
        return in_background(partial(probe, channel, self._options, self._probe_seconds))

    def _still_leads(self, channel: Channel, call: Future[Any]) -> bool:
        """Asks over the call's own connection. Once the call has ended, the answer no longer matters."""
        probed = self._probe(channel)
        wait([call, probed], return_when=FIRST_COMPLETED)
        return call.done() or is_from_leader(probed.result())

    def _leader(self) -> Channel:
        try:
            found = self._search(self._last_leader, Future())
        except NoLeaderError as error:
            raise UnavailableError(str(error)) from None
        assert found
        channel, refusal = found
        if refusal:
            raise refusal
        self._last_leader = channel.location
        return channel

    def _search(self, first: str | None, call: Future[Any]) -> tuple[Channel, Error | None] | None:
        """Probes side by side, until an address answers or refuses the token. Gives None if `call` ends before that."""
        started = time.monotonic()
        give_up = started + self._leader_wait
        due = {location: started + (0 if first in (None, location) else PAUSE_SECONDS) for location in self._locations}
        probes: dict[Future[Error | None], Channel] = {}
        reasons: dict[str, Error] = {}
        while not call.done():
            now = time.monotonic()
            # However short the wait, each address is heard once.
            is_all_heard = len(reasons) == len(self._locations)
            if is_all_heard and now >= give_up:
                each = "".join(f"\n  {location}: {reasons[location]}" for location in self._locations)
                raise NoLeaderError(f"no leader was found within {self._leader_wait:g} s:{each}")
            for location in [location for location, moment in due.items() if moment <= now]:
                del due[location]
                if (channels := self._channels) is None:
                    raise InvalidError("the client is closed")
                channel = channels[location]
                probes[self._probe(channel)] = channel
            moments = [*due.values(), *([give_up] if is_all_heard else [])]
            done, _ = wait([call, *probes], min(moments) - now if moments else None, FIRST_COMPLETED)
            for ended in done - {call}:
                channel, error = probes.pop(ended), ended.result()
                if error is None or is_from_leader(error):
                    return channel, error
                self._redial(channel)
                if channel.location == first and first not in reasons:
                    due = dict.fromkeys(due, now)
                reasons[channel.location] = error
                due[channel.location] = time.monotonic() + PAUSE_SECONDS
        return None

    def _redial(self, channel: Channel) -> None:
        """A new channel has no back-off to sit out, looks its name up again, and is balanced afresh."""
        if (channels := self._channels) and channels[channel.location] is channel:
            channels[channel.location] = self._dial(channel.location)
