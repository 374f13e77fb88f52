package io.tieout.flink.internal.operator;

import static io.tieout.testkit.Await.eventually;
import static java.util.concurrent.TimeUnit.SECONDS;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIOException;

import io.tieout.flink.TieoutOptions;
import io.tieout.flink.WindowClose;
import io.tieout.flink.WindowResult;
import io.tieout.flink.internal.sink.StandIn;
import io.tieout.testkit.Await;
import io.tieout.testkit.Relay;
import java.io.IOException;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.FutureTask;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;

/** Asking several addresses for results, during a job and after it. */
@Timeout(300)
class ResultsFailoverTest {
    private final StandIn first = new StandIn();
    private final StandIn second = StandIn.standby();
    private final TieoutOptions.Builder both = TieoutOptions.builder(first.endpoint() + "," + second.endpoint());

    ResultsFailoverTest() throws IOException {}

    private static WindowClose close(int minute) {
        WindowClose close = new WindowClose();
        close.checkName = "payments";
        close.windowStart = Instant.ofEpochSecond(60L * minute);
        close.windowEnd = close.windowStart.plusSeconds(60);
        return close;
    }

    @AfterEach
    void stop() {
        first.close();
        second.close();
    }

    @Test
    void anExchangeLeavesAFrozenLeaderButNotOneWhoseRunIsLong() throws Exception {
        try (Relay relay = new Relay(first.endpoint())) {
            Questions direct = new Questions(both.build());
            Questions relayed = new Questions(TieoutOptions.of(relay.endpoint() + "," + second.endpoint()));
            try {
                for (Questions questions : List.of(direct, relayed)) {
                    questions.add(close(0));
                    questions.poll();
                }
                eventually(() -> assertThat(first.exchanges).hasSize(2));

                relay.freeze();
                second.leads = true;
                second.runs.release();
                eventually(() -> assertThat(relayed.poll()).hasSize(1));

                // By now the other exchange has waited for longer than a frozen leader is given.
                Thread.sleep(2_000);
                first.runs.release(2);
                eventually(() -> assertThat(direct.poll()).hasSize(1));
                assertThat(first.exchanges).hasSize(2);
                assertThat(second.exchanges).hasSize(1);
            } finally {
                direct.close();
                relayed.close();
            }
        }
    }

    @Test
    void theNextLeaderIsAskedForOnlyTheLastResultsThatDidNotCome() throws Exception {
        first.runs.release();
        FutureTask<List<WindowResult>> results =
                new FutureTask<>(() -> LastResults.fetch(both.build(), List.of(close(0), close(1), close(2))));
        new Thread(results).start();
        eventually(() -> assertThat(first.runs.availablePermits()).isZero());

        first.leads = false;
        eventually(() -> assertThat(first.probes).hasValueGreaterThan(2));
        second.runs.release(2);
        second.leads = true;

        assertThat(results.get(Await.BOUND.toSeconds(), SECONDS))
                .extracting(result -> result.windowStart.getEpochSecond())
                .containsExactly(0L, 60L, 120L);
        assertThat(second.exchanges).containsExactly(2);
    }

    @Test
    void theWaitForLastResultsIsBounded() {
        TieoutOptions brief = both.resultTimeout(Duration.ofSeconds(1)).build();
        assertThatIOException()
                .isThrownBy(() -> LastResults.fetch(brief, List.of(close(0))))
                .withMessageContaining("TIMED_OUT");

        first.leads = false;
        both.resultTimeout(Duration.ofHours(1)).drainTimeout(Duration.ofMillis(300));
        assertThatIOException()
                .isThrownBy(() -> LastResults.fetch(both.build(), List.of(close(0))))
                .withMessageContaining("no address answers as the leader");
    }

    @Test
    void lastResultsAreNotAskedForAgainWithARefusedTokenOrOneAddress() {
        first.refusesTokens = true;
        both.drainTimeout(Duration.ofHours(1));
        assertThatIOException()
                .isThrownBy(() -> LastResults.fetch(both.build(), List.of(close(0))))
                .withMessageContaining("UNAUTHENTICATED");

        int probes = second.probes.get();
        TieoutOptions one = TieoutOptions.builder(second.endpoint())
                .drainTimeout(Duration.ofHours(1))
                .build();
        assertThatIOException()
                .isThrownBy(() -> LastResults.fetch(one, List.of(close(0))))
                .withMessageContaining("a standby");
        assertThat(second.probes).hasValue(probes);
    }
}
