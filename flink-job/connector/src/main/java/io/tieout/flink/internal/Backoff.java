package io.tieout.flink.internal;

import java.util.concurrent.ThreadLocalRandom;

/** Waits that double up to a bound, with jitter so that subtasks do not return all at once. */
public final class Backoff {
    private static final long FIRST_MILLIS = 100;
    private static final long LONGEST_MILLIS = 2_000;

    private long nextMillis = FIRST_MILLIS;

    public void sleep() throws InterruptedException {
        Thread.sleep(takeMillis());
    }

    /** The next wait, for a caller that has something to listen to meanwhile. */
    public long takeMillis() {
        long millis = ThreadLocalRandom.current().nextLong(nextMillis / 2, nextMillis + 1);
        nextMillis = Math.min(nextMillis * 2, LONGEST_MILLIS);
        return millis;
    }

    public void reset() {
        nextMillis = FIRST_MILLIS;
    }
}
