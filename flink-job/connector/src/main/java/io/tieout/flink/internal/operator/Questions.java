package io.tieout.flink.internal.operator;

import static java.util.concurrent.TimeUnit.SECONDS;

import io.tieout.flink.TieoutOptions;
import io.tieout.flink.WindowClose;
import io.tieout.flink.WindowResult;
import io.tieout.flink.internal.Backoff;
import io.tieout.flink.internal.Nag;
import io.tieout.flink.internal.flight.Connection;
import io.tieout.flink.internal.flight.RefusedException;
import java.io.IOException;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import org.apache.flink.util.concurrent.ExecutorThreadFactory;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** The closes whose results have not been taken, and the threads that ask tieout for them. No method waits on it. */
final class Questions {
    private static final Logger LOG = LoggerFactory.getLogger(Questions.class);

    /** As many as tieout lets wait on one exchange. */
    static final int MAX_WAITING = 1024;

    /** An exchange lasts as long as its slowest window, so newer closes go on another. */
    private static final int MAX_EXCHANGES = 8;

    private final TieoutOptions options;
    private final ExecutorService threads = Executors.newCachedThreadPool(new ExecutorThreadFactory("tieout-results"));
    private final Nag nag = new Nag(LOG);
    private final Map<List<Object>, WindowClose> waiting = new LinkedHashMap<>();
    private final Set<List<Object>> asked = new HashSet<>();
    private final Map<List<Object>, WindowResult> answered = new LinkedHashMap<>();
    private int exchanges;
    private long abandoned;
    private Throwable fatal;

    Questions(TieoutOptions options) {
        this.options = options;
    }

    /** Past the bound, the oldest question is abandoned. Its close still reaches tieout, through the sink. */
    synchronized void add(WindowClose close) {
        waiting.putIfAbsent(keyOf(close), close);
        if (waiting.size() > MAX_WAITING) {
            abandon(waiting.values().iterator().next(), "over " + MAX_WAITING + " windows are waiting");
        }
    }

    /** Starts asking what is new, and takes the answers that have come. */
    synchronized List<WindowResult> poll() {
        if (fatal != null) {
            throw new IllegalStateException("Cannot ask tieout for results", fatal);
        }
        List<WindowResult> results = new ArrayList<>(answered.values());
        answered.keySet().forEach(this::forget);
        answered.clear();
        if (exchanges < MAX_EXCHANGES && asked.size() < waiting.size()) {
            List<WindowClose> fresh = new ArrayList<>(waiting.values());
            fresh.removeIf(close -> !asked.add(keyOf(close)));
            exchanges++;
            threads.execute(() -> askUntilAnswered(fresh));
        }
        return results;
    }

    synchronized List<WindowClose> waiting() {
        return new ArrayList<>(waiting.values());
    }

    synchronized long abandoned() {
        return abandoned;
    }

    void close() throws InterruptedException {
        threads.shutdownNow();
        threads.awaitTermination(5, SECONDS);
    }

    private void askUntilAnswered(List<WindowClose> closes) {
        Backoff backoff = new Backoff();
        try {
            while (keepUnanswered(closes) && !threads.isShutdown()) {
                try (Connection connection = Connection.open(options)) {
                    connection.reconcile(closes, options.resultTimeout(), this::accept);
                } catch (RefusedException e) {
                    closes.forEach(close -> abandon(close, e.getMessage()));
                } catch (IOException e) {
                    nag.warn("Will ask again for {} windows' results: {}", closes.size(), e.getMessage());
                }
                backoff.sleep();
            }
        } catch (InterruptedException e) {
            LOG.debug("Stopped asking tieout for results");
        } catch (Throwable e) {
            synchronized (this) {
                fatal = e;
            }
        } finally {
            synchronized (this) {
                exchanges--;
            }
        }
    }

    private synchronized boolean keepUnanswered(List<WindowClose> closes) {
        closes.removeIf(close -> !waiting.containsKey(keyOf(close)) || answered.containsKey(keyOf(close)));
        return !closes.isEmpty();
    }

    private synchronized void accept(WindowResult result) {
        List<Object> key = keyOf(result);
        if (waiting.containsKey(key)) {
            answered.put(key, result);
        }
    }

    private synchronized void abandon(WindowClose close, String why) {
        if (waiting.containsKey(keyOf(close)) && !answered.containsKey(keyOf(close))) {
            abandoned++;
            nag.warn("The job will get no result for {}: {}", close, why);
        }
        forget(keyOf(close));
    }

    private void forget(List<Object> key) {
        waiting.remove(key);
        asked.remove(key);
    }

    static List<Object> keyOf(WindowResult result) {
        return List.of(result.checkName, result.windowStart, result.windowEnd);
    }

    static List<Object> keyOf(WindowClose close) {
        return List.of(close.checkName, close.windowStart, close.windowEnd);
    }
}
