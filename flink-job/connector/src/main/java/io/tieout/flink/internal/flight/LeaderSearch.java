package io.tieout.flink.internal.flight;

import static java.util.concurrent.TimeUnit.MILLISECONDS;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import io.tieout.flink.TieoutOptions;
import io.tieout.flink.internal.Backoff;
import java.io.IOException;
import java.net.URI;
import java.util.HashMap;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Collectors;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Asks every address at once, and keeps the first that answers as a leader. A silent one may be frozen or only slow, so
 * it gets the whole request time-out, while those that said no are asked again: one of them may be taking over.
 */
final class LeaderSearch {
    private static final Logger LOG = LoggerFactory.getLogger(LeaderSearch.class);

    private final TieoutOptions options;
    private final Map<URI, Connection> asked = new HashMap<>();
    private final Map<URI, IOException> errors = new HashMap<>();

    /** At most one for each of {@link #asked}. */
    private final BlockingQueue<Map.Entry<URI, Optional<IOException>>> answers = new LinkedBlockingQueue<>();

    private LeaderSearch(TieoutOptions options) {
        this.options = options;
    }

    /** Fails, with what each address said, once each has failed: that takes about the request time-out at most. */
    static Connection run(TieoutOptions options) throws IOException, InterruptedException {
        LeaderSearch search = new LeaderSearch(options);
        try {
            return search.find();
        } finally {
            search.asked.values().forEach(Connection::close);
        }
    }

    private Connection find() throws IOException, InterruptedException {
        Backoff backoff = new Backoff();
        long roundEnds = System.nanoTime();
        while (errors.size() < options.endpoints().size()) {
            Map.Entry<URI, Optional<IOException>> answer = answers.poll(roundEnds - System.nanoTime(), NANOSECONDS);
            if (answer == null) {
                askThoseNotAsked();
                roundEnds = System.nanoTime() + MILLISECONDS.toNanos(backoff.takeMillis());
            } else if (answer.getValue().isPresent()) {
                errors.put(answer.getKey(), answer.getValue().get());
                asked.remove(answer.getKey()).close();
            } else {
                errors.remove(answer.getKey());
                errors.values().stream()
                        .filter(DeniedException.class::isInstance)
                        .forEach(denial -> LOG.warn(
                                "{} leads, but the token was refused by {}", answer.getKey(), denial.getMessage()));
                return asked.remove(answer.getKey());
            }
        }
        String said = options.endpoints().stream()
                .map(endpoint -> errors.get(endpoint).getMessage())
                .collect(Collectors.joining("; "));
        if (errors.values().stream().anyMatch(DeniedException.class::isInstance)) {
            throw new DeniedException("the token was refused: " + said);
        }
        throw new IOException("no address answers as the leader: " + said);
    }

    private void askThoseNotAsked() throws IOException {
        for (URI endpoint : options.endpoints()) {
            if (!asked.containsKey(endpoint)) {
                Connection connection = new Connection(options, endpoint);
                asked.put(endpoint, connection);
                connection.probe(error -> answers.add(Map.entry(endpoint, error)));
            }
        }
    }
}
