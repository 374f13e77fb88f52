package io.tieout.flink;

import static io.tieout.testkit.Await.eventually;
import static org.assertj.core.api.Assertions.assertThat;

import io.tieout.testkit.Event;
import io.tieout.testkit.EventFolder;
import java.util.List;
import org.apache.flink.configuration.MemorySize;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.junit.jupiter.api.Test;

class SheddingTest extends JobTest {
    private static final int FAILURES = 100;

    private void submit(WhenFull whenFull) throws Exception {
        EventFolder events = new EventFolder(folder, 1);
        for (int n = 0; n < FAILURES; n++) {
            events.append(0, Event.odd("o-" + n, 6L * n));
        }
        submit(whenFull, events);
    }

    private void submit(WhenFull whenFull, EventFolder events) throws Exception {
        TieoutOptions options = TieoutOptions.builder(tieout.endpoint())
                .bufferSize(MemorySize.parse("4kb"))
                .whenFull(whenFull)
                .build();
        StreamExecutionEnvironment env = cluster.environment(1);
        OrdersJob.define(env, events, false, OrdersJob.check(options));
        cluster.submit(env);
    }

    @Test
    void pastTheBoundTheJobGoesOnAndTieoutShowsTheGap() throws Exception {
        submit(WhenFull.SHED);
        eventually(() -> assertThat(cluster.metric("closes", "rowsBuffered")).isEqualTo(9));
        eventually(() -> assertThat(cluster.metric("failures", "rowsBuffered") + cluster.metric("failures", "rowsShed"))
                .isEqualTo(FAILURES));
        eventually(() -> assertThat(cluster.metric("failures", "rowsRetried")).isPositive());
        cluster.awaitCheckpoint();
        long kept = cluster.metric("failures", "rowsBuffered");
        long whole = FAILURES - cluster.metric("failures", "payloadsShed");
        assertThat(cluster.metric("failures", "bytesBuffered")).isBetween(4096L, 8192L);

        tieout.start();

        eventually(() -> assertThat(cluster.metric("failures", "rowsSent")).isEqualTo(kept + 1));
        assertThat(tieout.rows("SELECT payload_dropped, count(*) FROM failures WHERE rule = 'status_known' GROUP BY 1"))
                .containsExactlyInAnyOrder("- " + whole, "shed " + (kept - whole));
        List<String> gaps = tieout.rows("SELECT reason FROM failures WHERE rule = 'tieout.shed'");
        assertThat(gaps)
                .singleElement()
                .asString()
                .startsWith((FAILURES - kept) + " row failures were dropped, at offsets " + kept + " to 99");
        eventually(() -> assertThat(tieout.rows("SELECT count(*) FROM windows WHERE closed_by = 'job'"))
                .containsExactly("9"));
    }

    @Test
    void aJobThatIsHeldBackLosesNothing() throws Exception {
        submit(WhenFull.HOLD);
        eventually(() -> assertThat(cluster.metric("failures", "rowsRetried")).isPositive());
        assertThat(cluster.metric("check", "rowFailures")).isLessThan(20);

        tieout.start();

        eventually(() -> assertThat(tieout.rows("SELECT count(*), count(payload) FROM failures"))
                .containsExactly("100 100"));
    }

    @Test
    void aSmallRowThatWaitedForTheWholeBufferIsSentThoughNoneFollows() throws Exception {
        EventFolder events = new EventFolder(folder, 1);
        events.append(0, Event.odd("fills-the-buffer".repeat(140), 0));
        submit(WhenFull.HOLD, events);
        eventually(() -> assertThat(cluster.metric("failures", "rowsRetried")).isGreaterThan(1));
        events.append(0, Event.odd("small", 0));
        eventually(() -> assertThat(cluster.metric("check", "rowFailures")).isEqualTo(2));

        tieout.start();

        eventually(
                () -> assertThat(tieout.rows("SELECT count(*) FROM failures")).containsExactly("2"));
    }
}
