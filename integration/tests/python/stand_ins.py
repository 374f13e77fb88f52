"""What the package meets among a leader and its standbys, as Flight servers in the test's own process."""

from threading import Event

from pyarrow import flight

from harness.service import CHANNEL_OPTIONS
from harness.waiting import BOUND_SECONDS

NOT_LEADER = "this tieout is not the leader; it is a standby"


class Node(flight.FlightServerBase):
    """As `leader` it passes each call on to a real service. Its other roles are `standby` and `frozen`.

    `calls` has what it was sent as leader, but for probes. `then` has it take another role when a call is half done:
    once the service has answered an action, or after the first batch of a stream.
    """

    def __init__(self, service, role):
        super().__init__("grpc://127.0.0.1:0")
        self.address = f"127.0.0.1:{self.port}"
        self.role, self.calls, self.peers, self.then = role, [], [], lambda: None
        self._service = flight.connect(service.location, generic_options=CHANNEL_OPTIONS)
        self._ended = Event()

    def __exit__(self, *_):
        self._ended.set()
        self.shutdown()

    def _admit(self, refusal=NOT_LEADER):
        if self.role == "frozen":
            self._ended.wait(BOUND_SECONDS)
        if self.role != "leader":
            raise flight.FlightUnavailableError(refusal)

    def _halfway(self):
        self.then()
        self._admit("the lease ended during the call")

    def list_actions(self, context):
        self.peers.append(context.peer())
        self._admit()
        return [("status", "")]

    def do_action(self, context, action):
        self._admit()
        self.calls.append(action)
        results = list(self._service.do_action(action))
        self._halfway()
        return results

    def get_flight_info(self, context, descriptor):
        self._admit()
        return self._service.get_flight_info(descriptor)

    def do_get(self, context, ticket):
        self._admit()
        table = self._service.do_get(ticket).read_all()

        def batches():
            for batch in table.to_batches():
                yield batch
                self._halfway()

        return flight.GeneratorStream(table.schema, batches())

    def do_put(self, context, descriptor, reader, writer):
        self._admit()
        onward, replies = self._service.do_put(descriptor, reader.schema)
        with onward:
            for chunk in reader:
                self.calls.append(chunk.data)
                onward.write_batch(chunk.data)
                if descriptor.command:
                    onward.done_writing()
                writer.write(replies.read())
                self._halfway()

    def do_exchange(self, context, descriptor, reader, writer):
        self._admit()
        closes = reader.read_all()
        onward, replies = self._service.do_exchange(descriptor)
        with onward:
            onward.begin(closes.schema)
            onward.write_table(closes)
            onward.done_writing()
            answers = replies.read_all()
        self._halfway()
        writer.begin(answers.schema)
        writer.write_table(answers)
