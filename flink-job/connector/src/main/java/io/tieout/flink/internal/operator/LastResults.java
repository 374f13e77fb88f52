package io.tieout.flink.internal.operator;

import io.tieout.flink.TieoutOptions;
import io.tieout.flink.WindowClose;
import io.tieout.flink.WindowResult;
import io.tieout.flink.internal.Backoff;
import io.tieout.flink.internal.Nag;
import io.tieout.flink.internal.flight.Connection;
import io.tieout.flink.internal.flight.DeniedException;
import io.tieout.flink.internal.flight.RefusedException;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Waits for the results that a finished job did not get. */
final class LastResults {
    private static final Logger LOG = LoggerFactory.getLogger(LastResults.class);

    private LastResults() {}

    /** One address is asked once. With several, an outage of up to the drain time-out is taken for a change of leader. */
    static List<WindowResult> fetch(TieoutOptions options, List<WindowClose> closes)
            throws IOException, InterruptedException {
        List<WindowResult> results = new ArrayList<>();
        List<WindowClose> unanswered = new ArrayList<>(closes);
        Backoff backoff = new Backoff();
        Nag nag = new Nag(LOG);
        long deadline = System.nanoTime() + options.resultTimeout().toNanos();
        long outageBegan = System.nanoTime();
        while (true) {
            try (Connection connection = Connection.open(options)) {
                long asked = System.nanoTime();
                try {
                    connection.reconcile(List.copyOf(unanswered), Duration.ofNanos(deadline - asked), result -> {
                        results.add(result);
                        unanswered.removeIf(close -> Questions.keyOf(close).equals(Questions.keyOf(result)));
                    });
                } finally {
                    // Waiting for a run is no outage. A leader that fails every exchange at once is one.
                    if (System.nanoTime() - asked > options.requestTimeout().toNanos()) {
                        outageBegan = System.nanoTime();
                    }
                }
                if (results.size() < closes.size()) {
                    throw new IOException(
                            "tieout answered for " + results.size() + " of " + closes.size() + " windows");
                }
                return results;
            } catch (RefusedException | DeniedException e) {
                throw e;
            } catch (IOException e) {
                if (options.endpoints().size() == 1) {
                    throw e;
                }
                if (unanswered.isEmpty()) {
                    return results;
                }
                backoff.sleep();
                long now = System.nanoTime();
                if (now - deadline >= 0
                        || now - outageBegan >= options.drainTimeout().toNanos()) {
                    throw e;
                }
                nag.warn("Asking again for {} windows' results: {}", unanswered.size(), e.getMessage());
            }
        }
    }
}
