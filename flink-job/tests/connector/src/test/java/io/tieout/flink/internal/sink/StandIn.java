package io.tieout.flink.internal.sink;

import com.google.protobuf.UInt64Value;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.arrow.flight.ActionType;
import org.apache.arrow.flight.CallStatus;
import org.apache.arrow.flight.FlightConstants;
import org.apache.arrow.flight.FlightServer;
import org.apache.arrow.flight.FlightStream;
import org.apache.arrow.flight.Location;
import org.apache.arrow.flight.NoOpFlightProducer;
import org.apache.arrow.flight.PutResult;
import org.apache.arrow.memory.ArrowBuf;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;

/**
 * A Flight server for what the real one cannot be made to do: quote a token, refuse a good row, not acknowledge,
 * know only the columns of 0.1.0, or lead, stand by and dawdle on cue.
 */
public final class StandIn extends NoOpFlightProducer implements AutoCloseable {
    /** Each stored failure's event id and reason, and each report's partition and backlog. */
    final List<String> stored = new CopyOnWriteArrayList<>();

    final AtomicInteger unknownColumns = new AtomicInteger();

    public final AtomicInteger probes = new AtomicInteger();

    /** How many closes each exchange asked about. */
    public final List<Integer> exchanges = new CopyOnWriteArrayList<>();

    /** An exchange takes one for each answer. */
    public final Semaphore runs = new Semaphore(0);

    public volatile boolean leads = true;
    public volatile boolean refusesTokens;
    volatile Duration delay = Duration.ZERO;
    volatile String refusedEventId;
    volatile boolean acknowledges = true;

    private final BufferAllocator allocator = new RootAllocator();
    private final FlightServer server;

    public StandIn() throws IOException {
        server = FlightServer.builder(allocator, Location.forGrpcInsecure("127.0.0.1", 0), this)
                .build()
                .start();
    }

    public static StandIn standby() throws IOException {
        StandIn standby = new StandIn();
        standby.leads = false;
        return standby;
    }

    public String endpoint() {
        return "grpc://127.0.0.1:" + server.getPort();
    }

    private void requireLead() {
        if (!leads) {
            throw CallStatus.UNAVAILABLE.withDescription("a standby").toRuntimeException();
        }
    }

    private void admit(String authorization) {
        requireLead();
        if (refusesTokens) {
            throw CallStatus.UNAUTHENTICATED
                    .withDescription("not " + authorization)
                    .toRuntimeException();
        }
        try {
            Thread.sleep(delay.toMillis());
        } catch (InterruptedException e) {
            throw CallStatus.CANCELLED.toRuntimeException();
        }
    }

    private static String authorization(CallContext context) {
        return context.getMiddleware(FlightConstants.HEADER_KEY).headers().get("authorization");
    }

    @Override
    public void listActions(CallContext context, StreamListener<ActionType> actions) {
        probes.incrementAndGet();
        admit(authorization(context));
        actions.onNext(new ActionType("status", ""));
        actions.onCompleted();
    }

    /** A close has all the columns that an answer needs, so each is its own answer. */
    @Override
    public void doExchange(CallContext context, FlightStream closes, ServerStreamListener answers) {
        requireLead();
        closes.next();
        VectorSchemaRoot batch = closes.getRoot();
        exchanges.add(batch.getRowCount());
        try (VectorSchemaRoot answer = VectorSchemaRoot.create(batch.getSchema(), allocator)) {
            answers.start(answer);
            for (int row = 0; row < batch.getRowCount(); row++) {
                while (!runs.tryAcquire(20, TimeUnit.MILLISECONDS)) {
                    requireLead();
                }
                for (int column = 0; column < batch.getFieldVectors().size(); column++) {
                    answer.getVector(column).copyFromSafe(row, 0, batch.getVector(column));
                }
                answer.setRowCount(1);
                answers.putNext();
            }
            answers.completed();
        } catch (InterruptedException e) {
            throw CallStatus.CANCELLED.toRuntimeException();
        }
    }

    @Override
    public Runnable acceptPut(CallContext context, FlightStream stream, StreamListener<PutResult> acks) {
        String given = authorization(context);
        return () -> {
            admit(given);
            while (stream.next()) {
                if (stream.getDescriptor().getPath().contains("progress")) {
                    acceptProgress(stream.getRoot(), acks);
                    continue;
                }
                List<String> rows = new ArrayList<>();
                for (int row = 0; row < stream.getRoot().getRowCount(); row++) {
                    String eventId = stream.getRoot()
                            .getVector("event_id")
                            .getObject(row)
                            .toString();
                    if (eventId.equals(refusedEventId)) {
                        throw CallStatus.INVALID_ARGUMENT
                                .withDescription("a bad row")
                                .toRuntimeException();
                    }
                    rows.add(
                            eventId + " " + stream.getRoot().getVector("reason").getObject(row));
                }
                if (acknowledges) {
                    stored.addAll(rows);
                    acknowledge(rows.size(), acks);
                }
            }
        };
    }

    private void acceptProgress(VectorSchemaRoot batch, StreamListener<PutResult> acks) {
        for (String column : List.of("partition_count", "partitions_since")) {
            if (batch.getVector(column) != null) {
                unknownColumns.incrementAndGet();
                throw CallStatus.INVALID_ARGUMENT
                        .withDescription("unknown column `" + column + "`")
                        .toRuntimeException();
            }
        }
        for (int row = 0; row < batch.getRowCount(); row++) {
            stored.add(batch.getVector("source_partition").getObject(row) + " "
                    + batch.getVector("backlog").getObject(row));
        }
        acknowledge(batch.getRowCount(), acks);
    }

    private void acknowledge(int rows, StreamListener<PutResult> acks) {
        // A PutAck with only its first field is the same bytes.
        byte[] putAck = UInt64Value.of(rows).toByteArray();
        try (ArrowBuf metadata = allocator.buffer(putAck.length)) {
            metadata.writeBytes(putAck);
            acks.onNext(PutResult.metadata(metadata));
        }
    }

    @Override
    public void close() {
        leads = false;
        try {
            server.close();
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        }
    }
}
