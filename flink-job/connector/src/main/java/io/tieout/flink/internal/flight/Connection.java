package io.tieout.flink.internal.flight;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.MINUTES;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.google.protobuf.UnknownFieldSet;
import io.grpc.ConnectivityState;
import io.grpc.ManagedChannel;
import io.grpc.netty.NettyChannelBuilder;
import io.grpc.stub.StreamObserver;
import io.netty.channel.EventLoopGroup;
import io.netty.channel.MultiThreadIoEventLoopGroup;
import io.netty.channel.nio.NioIoHandler;
import io.netty.channel.socket.nio.NioSocketChannel;
import io.netty.handler.ssl.SslContext;
import io.netty.util.concurrent.DefaultThreadFactory;
import io.tieout.flink.TieoutOptions;
import io.tieout.flink.WindowClose;
import io.tieout.flink.WindowResult;
import java.io.IOException;
import java.net.URI;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeoutException;
import java.util.function.BooleanSupplier;
import java.util.function.Consumer;
import org.apache.arrow.flight.CallOption;
import org.apache.arrow.flight.CallOptions;
import org.apache.arrow.flight.FlightCallHeaders;
import org.apache.arrow.flight.FlightClient;
import org.apache.arrow.flight.FlightDescriptor;
import org.apache.arrow.flight.FlightGrpcUtils;
import org.apache.arrow.flight.FlightRuntimeException;
import org.apache.arrow.flight.FlightStatusCode;
import org.apache.arrow.flight.FlightStream;
import org.apache.arrow.flight.HeaderCallOption;
import org.apache.arrow.flight.OutboundStreamListener;
import org.apache.arrow.flight.PutResult;
import org.apache.arrow.flight.grpc.StatusUtils;
import org.apache.arrow.flight.impl.Flight;
import org.apache.arrow.flight.impl.FlightServiceGrpc;
import org.apache.arrow.memory.BufferAllocator;
import org.apache.arrow.memory.RootAllocator;
import org.apache.arrow.vector.VectorSchemaRoot;
import org.apache.flink.util.ExceptionUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One connection to tieout, for one thread, which is never a task's. Every call has a deadline and can be interrupted.
 * After an error, close it and open another: that resolves the name, reads the credentials and finds the leader
 * afresh.
 */
public final class Connection implements AutoCloseable {
    private static final Logger LOG = LoggerFactory.getLogger(Connection.class);
    private static final int MAX_MESSAGE_BYTES = 64 << 20;
    private static final int PUT_ACK_ROWS_FIELD = 1;

    /**
     * With standbys, how long a leader may be silent before it is pinged: the least that gRPC allows. A process that is
     * only slow to store rows or to finish a run still answers pings.
     */
    private static final int PING_AFTER_SECONDS = 10;

    /** With the above, under two of tieout's default leases. */
    private static final int PING_TIMEOUT_SECONDS = 8;

    private final TieoutOptions options;
    private final URI endpoint;
    private final boolean hasStandbys;
    private final FlightCallHeaders headers = new FlightCallHeaders();
    private final LatestCall latestCall = new LatestCall();
    private final EventLoopGroup eventLoop;
    private final ManagedChannel channel;
    private final BufferAllocator allocator;
    private final FlightClient client;

    /** To the only address, without waiting for it, or to whichever of several leads. */
    public static Connection open(TieoutOptions options) throws IOException, InterruptedException {
        return options.endpoints().size() == 1
                ? new Connection(options, options.endpoint())
                : LeaderSearch.run(options);
    }

    Connection(TieoutOptions options, URI endpoint) throws IOException {
        this.options = options;
        this.endpoint = endpoint;
        hasStandbys = options.endpoints().size() > 1;
        Credentials.token(options).ifPresent(token -> headers.insert("authorization", "Bearer " + token));
        Optional<SslContext> tls = Credentials.tls(options);
        allocator = new RootAllocator(4L * MAX_MESSAGE_BYTES);
        // gRPC's shared threads would outlive the job's class loader.
        eventLoop = new MultiThreadIoEventLoopGroup(
                1, new DefaultThreadFactory("tieout-io", true), NioIoHandler.newFactory());
        NettyChannelBuilder builder = NettyChannelBuilder.forAddress(endpoint.getHost(), endpoint.getPort())
                .eventLoopGroup(eventLoop)
                .channelType(NioSocketChannel.class)
                .intercept(latestCall)
                .directExecutor()
                .disableRetry()
                .keepAliveTime(1, MINUTES)
                .maxInboundMessageSize(MAX_MESSAGE_BYTES);
        if (hasStandbys) {
            builder.keepAliveTime(PING_AFTER_SECONDS, SECONDS)
                    .keepAliveTimeout(PING_TIMEOUT_SECONDS, SECONDS)
                    .keepAliveWithoutCalls(true);
        }
        tls.ifPresentOrElse(builder::sslContext, builder::usePlaintext);
        channel = builder.build();
        client = FlightGrpcUtils.createFlightClient(allocator, channel);
    }

    public URI endpoint() {
        return endpoint;
    }

    /** Whether the leader went away between calls. gRPC would connect to it again, and wait on it if it is frozen. */
    public boolean hasLostLeader() {
        return hasStandbys && channel.getState(false) != ConnectivityState.READY;
    }

    /** Does not wait. Within the request time-out, another thread is told why this is not the leader, or nothing. */
    void probe(Consumer<Optional<IOException>> outcome) {
        new HeaderCallOption(headers)
                .wrapStub(FlightServiceGrpc.newStub(channel))
                .withDeadlineAfter(options.requestTimeout().toMillis(), MILLISECONDS)
                .listActions(Flight.Empty.getDefaultInstance(), new StreamObserver<>() {
                    @Override
                    public void onNext(Flight.ActionType action) {}

                    @Override
                    public void onError(Throwable error) {
                        outcome.accept(Optional.of(failure(error)));
                    }

                    @Override
                    public void onCompleted() {
                        outcome.accept(Optional.empty());
                    }
                });
    }

    /** Returns once tieout has said that all the rows are on its disk. */
    public <T> void put(Stream<T> stream, List<T> rows) throws IOException, InterruptedException {
        CompletableFuture<Long> acknowledged = new CompletableFuture<>();
        try (VectorSchemaRoot batch = Batches.encode(stream, rows, allocator)) {
            OutboundStreamListener writer = client.startPut(
                    FlightDescriptor.path(stream.path),
                    batch,
                    new AckListener(acknowledged),
                    callOptions(options.requestTimeout()));
            if (awaitReady(writer, acknowledged::isDone)) {
                writer.putNext();
                writer.completed();
            }
            long count = acknowledged.get(options.requestTimeout().toMillis(), MILLISECONDS);
            if (count != rows.size()) {
                throw new IOException("tieout acknowledged " + count + " of " + rows.size() + " rows");
            }
        } catch (ExecutionException e) {
            throw failure(e.getCause());
        } catch (TimeoutException | RuntimeException e) {
            throw failure(e);
        }
    }

    /** Hands over each close's result as it comes, and returns when tieout ends the stream. */
    public void reconcile(List<WindowClose> closes, Duration timeout, Consumer<WindowResult> results)
            throws IOException, InterruptedException {
        try (VectorSchemaRoot batch = Batches.encode(Stream.CLOSES, closes, allocator)) {
            FlightClient.ExchangeReaderWriter exchange =
                    client.doExchange(FlightDescriptor.path("reconcile"), callOptions(timeout));
            try {
                OutboundStreamListener writer = exchange.getWriter();
                FlightStream reader = exchange.getReader();
                writer.start(batch);
                if (awaitReady(writer, latestCall::hasEnded)) {
                    writer.putNext();
                    writer.completed();
                }
                while (reader.next()) {
                    for (int row = 0; row < reader.getRoot().getRowCount(); row++) {
                        results.accept(Batches.result(reader.getRoot(), row));
                    }
                }
            } catch (RuntimeException | TimeoutException e) {
                // The reader's close waits for the end of the stream.
                channel.shutdownNow();
                throw e;
            } finally {
                release(exchange.getReader());
            }
        } catch (TimeoutException | RuntimeException e) {
            if (ExceptionUtils.findThrowable(e, InterruptedException.class).isPresent()) {
                throw new InterruptedException();
            }
            throw failure(e);
        }
    }

    /** Arrow's own wait spins on a core, with no time-out. Returns false if the call ended first. */
    private boolean awaitReady(OutboundStreamListener writer, BooleanSupplier ended)
            throws InterruptedException, TimeoutException {
        long deadline = System.nanoTime() + options.requestTimeout().toNanos();
        for (long pauseMillis = 1; !writer.isReady(); pauseMillis = Math.min(pauseMillis * 2, 50)) {
            if (ended.getAsBoolean()) {
                return false;
            }
            try {
                if (System.nanoTime() - deadline > 0) {
                    throw new TimeoutException();
                }
                Thread.sleep(pauseMillis);
            } catch (InterruptedException e) {
                channel.shutdownNow();
                throw e;
            }
        }
        return true;
    }

    private CallOption[] callOptions(Duration timeout) {
        return new CallOption[] {CallOptions.timeout(timeout.toMillis(), MILLISECONDS), new HeaderCallOption(headers)};
    }

    private IOException failure(Throwable error) {
        String where = "tieout at " + endpoint;
        if (error instanceof TimeoutException) {
            return new IOException(where + " did not answer in " + options.requestTimeout());
        }
        FlightRuntimeException status = StatusUtils.fromThrowable(error);
        Throwable cause = status.getCause();
        // Arrow has its own name for gRPC's status, and tieout's manual uses gRPC's.
        FlightStatusCode code = status.status().code();
        String message = where + ": " + (code == FlightStatusCode.UNAUTHORIZED ? "PERMISSION_DENIED" : code) + ": "
                + status.getMessage() + (cause == null ? "" : " (" + cause + ")");
        // gRPC describes Netty's handlers on a line of its own, which would part the cause from its log entry.
        message = message.replaceAll("\\sChannel Pipeline: \\[[^]]*]", "");
        // A server may quote the header that it refuses.
        String header = headers.get("authorization");
        String safe = header == null ? message : message.replace(header.substring(header.indexOf(' ') + 1), "******");
        if (code == FlightStatusCode.UNAUTHENTICATED || code == FlightStatusCode.UNAUTHORIZED) {
            return new DeniedException(safe);
        }
        return code == FlightStatusCode.INVALID_ARGUMENT ? new RefusedException(safe) : new IOException(safe);
    }

    @Override
    public void close() {
        boolean interrupted = Thread.interrupted();
        try {
            channel.shutdownNow().awaitTermination(2, SECONDS);
        } catch (InterruptedException e) {
            interrupted = true;
        }
        eventLoop.shutdownGracefully(0, 1, SECONDS).awaitUninterruptibly(2, SECONDS);
        release(client);
        release(allocator);
        if (interrupted) {
            Thread.currentThread().interrupt();
        }
    }

    private static void release(AutoCloseable resource) {
        try {
            resource.close();
        } catch (InterruptedException e) {
            Thread.currentThread().interrupt();
        } catch (Exception e) {
            LOG.debug("Could not release part of a connection to tieout", e);
        }
    }

    /** Completes with the acknowledged row count once the call has ended well. */
    private static final class AckListener implements FlightClient.PutListener {
        private final CompletableFuture<Long> acknowledged;
        private long rows;

        AckListener(CompletableFuture<Long> acknowledged) {
            this.acknowledged = acknowledged;
        }

        @Override
        public void getResult() {
            acknowledged.join();
        }

        @Override
        public boolean isCancelled() {
            return acknowledged.isDone();
        }

        @Override
        public void onNext(PutResult result) {
            if (result.getApplicationMetadata() == null) {
                return;
            }
            byte[] ack = new byte[(int) result.getApplicationMetadata().readableBytes()];
            result.getApplicationMetadata().getBytes(0, ack);
            try {
                UnknownFieldSet.parseFrom(ack)
                        .getField(PUT_ACK_ROWS_FIELD)
                        .getVarintList()
                        .forEach(count -> rows += count);
            } catch (IOException e) {
                acknowledged.completeExceptionally(e);
            }
        }

        @Override
        public void onError(Throwable error) {
            acknowledged.completeExceptionally(error);
        }

        @Override
        public void onCompleted() {
            acknowledged.complete(rows);
        }
    }
}
