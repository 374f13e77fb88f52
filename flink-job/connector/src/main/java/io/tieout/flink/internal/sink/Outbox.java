package io.tieout.flink.internal.sink;

import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.tieout.flink.TieoutOptions;
import io.tieout.flink.WhenFull;
import io.tieout.flink.internal.Backoff;
import io.tieout.flink.internal.Nag;
import io.tieout.flink.internal.flight.Connection;
import io.tieout.flink.internal.flight.RefusedException;
import java.io.IOException;
import java.net.URI;
import java.time.Duration;
import java.util.List;
import java.util.function.BooleanSupplier;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * A buffer and the thread that empties it. A row leaves only once tieout has acknowledged it. The lock is never held
 * over the network, so the task thread waits only where a method says so.
 */
final class Outbox<T> {
    private static final Logger LOG = LoggerFactory.getLogger(Outbox.class);
    private static final int MAX_BATCH_ROWS = 4096;
    private static final long MAX_BATCH_BYTES = 1 << 20;

    /** Each batch costs tieout a sync to disk, so a small one waits this long for company. */
    private static final Duration LINGER = Duration.ofMillis(100);

    private static final Duration LAST_WORDS = Duration.ofSeconds(2);

    private final Buffer<T> buffer;
    private final TieoutOptions options;
    private final Duration spacing;
    private final Thread sender;
    private final Nag nag = new Nag(LOG);
    private final Nag refusals = new Nag(LOG);
    private int batchRows = MAX_BATCH_ROWS;
    private long spacedUntilNanos = System.nanoTime();
    private int hurriedRows;
    private boolean isTaskWaiting;
    private URI lastEndpoint;
    private volatile boolean isClosed;
    private volatile String lastError;
    private volatile Throwable fatal;

    Outbox(Buffer<T> buffer, Duration spacing) {
        this.buffer = buffer;
        this.spacing = spacing;
        options = buffer.options;
        sender = new Thread(this::send, "tieout-" + buffer.stream.path);
        sender.setDaemon(true);
    }

    void start() {
        sender.start();
    }

    /** Waits only under {@link WhenFull#HOLD}. */
    synchronized void add(T row) throws IOException, InterruptedException {
        rethrow();
        boolean wasEmpty = buffer.size() == 0;
        boolean holds = options.whenFull() == WhenFull.HOLD;
        if (!awaitSender(() -> buffer.offer(row), holds ? options.holdTimeout() : Duration.ZERO)) {
            throw new IOException("The buffer for tieout's `" + buffer.stream.path + "` is full at " + buffer.size()
                    + " rows" + (holds ? ", and stayed so for the hold time-out of " + options.holdTimeout() : "")
                    + ". " + trouble());
        }
        // While this thread waited, the sender may have emptied the buffer and gone to sleep.
        if (wasEmpty || buffer.size() == 1 || isBatchReady()) {
            notifyAll();
        }
    }

    /** The rows that are here now wait for no others. */
    synchronized void hurry() {
        hurriedRows = buffer.size();
        if (hurriedRows > 0) {
            notifyAll();
        }
    }

    /** Waits for tieout to take everything. No later checkpoint will be restored, so what is left would be lost. */
    synchronized void drain() throws IOException, InterruptedException {
        if (!buffer.isDurable()) {
            awaitSender(() -> buffer.size() == 0 || lastError != null, options.requestTimeout());
        } else if (!awaitSender(() -> buffer.size() == 0, options.drainTimeout())) {
            throw new IOException("The input has ended, but " + buffer.size() + " rows of `" + buffer.stream.path
                    + "` did not reach tieout within the drain time-out of " + options.drainTimeout() + ". "
                    + trouble());
        }
    }

    synchronized List<T> snapshot() throws IOException {
        rethrow();
        return buffer.isDurable() ? buffer.snapshot() : List.of();
    }

    synchronized int rows() {
        return buffer.size();
    }

    synchronized long bytes() {
        return buffer.bytes();
    }

    /** Gives a healthy tieout a moment to take the rest: it may say why the job is failing. */
    void close() throws InterruptedException {
        try {
            synchronized (this) {
                isTaskWaiting = true;
                notifyAll();
                await(() -> buffer.size() == 0 || lastError != null || fatal != null, LAST_WORDS);
            }
        } finally {
            isClosed = true;
            sender.interrupt();
        }
        sender.join(5_000);
    }

    private boolean awaitSender(BooleanSupplier condition, Duration timeout) throws IOException, InterruptedException {
        if (condition.getAsBoolean()) {
            return true;
        }
        isTaskWaiting = true;
        notifyAll();
        try {
            boolean isMet = await(() -> fatal != null || condition.getAsBoolean(), timeout);
            rethrow();
            return isMet;
        } finally {
            isTaskWaiting = false;
        }
    }

    private boolean await(BooleanSupplier condition, Duration timeout) throws InterruptedException {
        long deadline = System.nanoTime() + timeout.toNanos();
        while (!condition.getAsBoolean()) {
            long left = deadline - System.nanoTime();
            if (left <= 0) {
                return false;
            }
            NANOSECONDS.timedWait(this, left);
        }
        return true;
    }

    private String trouble() {
        return lastError == null ? "tieout is taking rows more slowly than they come." : "Last error: " + lastError;
    }

    private void rethrow() throws IOException {
        if (fatal != null) {
            throw new IOException("Cannot send `" + buffer.stream.path + "` to tieout: " + fatal.getMessage(), fatal);
        }
    }

    private boolean isBatchReady() {
        long worthSending = Math.min(MAX_BATCH_BYTES, options.bufferSize().getBytes() / 4);
        return isTaskWaiting || hurriedRows > 0 || buffer.size() >= MAX_BATCH_ROWS || buffer.bytes() >= worthSending;
    }

    private synchronized List<T> nextBatch(int maxRows) throws InterruptedException {
        while (buffer.size() == 0) {
            wait();
        }
        if (maxRows == MAX_BATCH_ROWS) {
            await(
                    this::isBatchReady,
                    Duration.ofNanos(Math.max(LINGER.toNanos(), spacedUntilNanos - System.nanoTime())));
        }
        return buffer.peek(maxRows, MAX_BATCH_BYTES);
    }

    private synchronized void acknowledge(int rows, URI endpoint) {
        buffer.remove(rows);
        hurriedRows = Math.max(0, hurriedRows - rows);
        spacedUntilNanos = System.nanoTime() + spacing.toNanos();
        buffer.metrics.rowsSent.inc(rows);
        if (lastError != null || (lastEndpoint != null && !lastEndpoint.equals(endpoint))) {
            LOG.info("tieout at {} is taking `{}` again", endpoint, buffer.stream.path);
            lastError = null;
        }
        lastEndpoint = endpoint;
        notifyAll();
    }

    private synchronized boolean fallBack(RefusedException refusal) {
        boolean canDoWithout = buffer.fallBack(refusal.getMessage());
        if (canDoWithout) {
            refusals.warn("Sending `{}` without what was refused by {}", buffer.stream.path, refusal.getMessage());
        }
        return canDoWithout;
    }

    private synchronized void giveUp(T row, RefusedException refusal) throws RefusedException {
        buffer.metrics.rowsRefused.inc();
        if (!buffer.giveUp(row, refusal.getMessage())) {
            throw refusal;
        }
        buffer.remove(1);
        refusals.warn("Dropped {}, which was refused by {}", row, refusal.getMessage());
        notifyAll();
    }

    private void send() {
        Backoff backoff = new Backoff();
        try {
            while (!isClosed) {
                nextBatch(1);
                try (Connection connection = Connection.open(options)) {
                    sendOver(connection, backoff);
                } catch (RefusedException e) {
                    throw e;
                } catch (IOException e) {
                    synchronized (this) {
                        lastError = e.getMessage();
                        notifyAll();
                    }
                    nag.warn("Keeping {} rows of `{}` to send again: {}", rows(), buffer.stream.path, e.getMessage());
                    backoff.sleep();
                }
            }
        } catch (InterruptedException e) {
            LOG.debug("Stopped sending `{}` to tieout", buffer.stream.path);
        } catch (Throwable e) {
            synchronized (this) {
                fatal = e;
                notifyAll();
            }
        }
    }

    /** A batch that fails is halved: until a refused row is alone, or until a slow tieout can take it in time. */
    private void sendOver(Connection connection, Backoff backoff) throws IOException, InterruptedException {
        for (boolean isFirst = true; !isClosed; isFirst = false) {
            List<T> batch = nextBatch(batchRows);
            // Never before the first batch: no back-off follows this return.
            if (!isFirst && connection.hasLostLeader()) {
                return;
            }
            try {
                connection.put(buffer.stream, batch);
                acknowledge(batch.size(), connection.endpoint());
                backoff.reset();
                batchRows = Math.min(batchRows * 2, MAX_BATCH_ROWS);
            } catch (RefusedException e) {
                if (fallBack(e)) {
                    continue;
                }
                if (batch.size() == 1) {
                    giveUp(batch.get(0), e);
                }
                batchRows = Math.max(batch.size() / 2, 1);
            } catch (IOException e) {
                batchRows = Math.max(batch.size() / 2, 1);
                buffer.metrics.rowsRetried.inc(batch.size());
                throw e;
            }
        }
    }
}
