package io.tieout.flink.internal.sink;

import static io.tieout.testkit.Await.eventually;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIOException;

import io.tieout.flink.RowFailure;
import io.tieout.flink.TieoutOptions;
import io.tieout.testkit.Certificate;
import io.tieout.testkit.Ports;
import io.tieout.testkit.Relay;
import io.tieout.testkit.Service;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Set;
import org.apache.flink.metrics.groups.UnregisteredMetricsGroup;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** A sink with several addresses. */
class FailoverTest {
    /** As a request time-out, far beyond the drain time-out: a sink that waited on a frozen address would fail. */
    private static final Duration FOREVER = Duration.ofHours(1);

    private final SinkMetrics metrics = new SinkMetrics();
    private final Set<Thread> earlierThreads = Thread.getAllStackTraces().keySet();
    private TieoutWriter<RowFailure> writer;

    private static TieoutOptions.Builder at(String... endpoints) {
        return TieoutOptions.builder(String.join(",", endpoints));
    }

    private void open(TieoutOptions.Builder options) {
        writer = new TieoutWriter<>(
                new FailureBuffer(options.build(), metrics), Pace.PROMPT, List.of(), new UnregisteredMetricsGroup());
    }

    private void write(int number) throws Exception {
        writer.write(WriterTest.failure(number), null);
    }

    private void deliver(int number) throws Exception {
        write(number);
        writer.flush(true);
    }

    @AfterEach
    void closeWriterAndFindNoThreadLeft() throws Exception {
        writer.close();
        eventually(() -> assertThat(Thread.getAllStackTraces().keySet())
                .filteredOn(thread -> !earlierThreads.contains(thread))
                .noneMatch(thread -> thread.getName().startsWith("tieout-io")));
    }

    @Test
    void whatWasNotAcknowledgedGoesToTheNextLeaderAndBack() throws Exception {
        try (StandIn first = new StandIn();
                StandIn second = StandIn.standby();
                Relay relay = new Relay(second.endpoint())) {
            open(at("grpc://127.0.0.1:" + Ports.free(), relay.endpoint(), first.endpoint()));
            deliver(0);

            first.leads = false;
            int probes = second.probes.get();
            write(1);
            eventually(() -> assertThat(second.probes).hasValueGreaterThan(probes + 1));
            assertThat(writer.snapshotState(1).get(0)).hasSize(1);
            second.leads = true;
            writer.flush(true);

            relay.kill();
            first.leads = true;
            deliver(2);
            assertThat(first.stored).containsExactly("e0 bad", "e2 bad");
            assertThat(second.stored).containsExactly("e1 bad");
        }
    }

    @Test
    void aFrozenLeaderIsGivenUpAndNotWaitedOnAgain() throws Exception {
        try (StandIn first = new StandIn();
                Relay relay = new Relay(first.endpoint());
                StandIn second = StandIn.standby()) {
            open(at(relay.endpoint(), second.endpoint()).requestTimeout(FOREVER));
            deliver(0);

            relay.freeze();
            int probes = second.probes.get();
            write(1);
            eventually(() -> assertThat(second.probes).hasValueGreaterThan(probes + 1));
            second.leads = true;
            writer.flush(true);
            assertThat(second.stored).containsExactly("e1 bad");
        }
    }

    @Test
    void aLeaderThatFrozeWhileNothingWasSentIsNotTriedAgain() throws Exception {
        try (StandIn first = new StandIn();
                Relay relay = new Relay(first.endpoint());
                StandIn second = StandIn.standby()) {
            open(at(relay.endpoint(), second.endpoint()).requestTimeout(FOREVER));
            deliver(0);

            relay.freeze();
            Thread.sleep(20_000);
            second.leads = true;
            deliver(1);
            assertThat(second.stored).containsExactly("e1 bad");
        }
    }

    @Test
    void aSlowLeaderIsFoundAndKept() throws Exception {
        try (StandIn leader = new StandIn();
                StandIn standby = StandIn.standby()) {
            leader.delay = Duration.ofMillis(2_500);
            open(at(standby.endpoint(), leader.endpoint()).requestTimeout(FOREVER));
            deliver(0);
            deliver(1);
            assertThat(leader.probes).hasValue(1);
            assertThat(metrics.rowsRetried.getCount()).isZero();
        }
    }

    @Test
    void withNoLeaderRowsAreKeptAndTheErrorSaysWhatEachAddressDid() throws Exception {
        try (StandIn standby = StandIn.standby();
                Relay frozen = new Relay(standby.endpoint())) {
            frozen.freeze();
            open(at(frozen.endpoint(), standby.endpoint())
                    .requestTimeout(Duration.ofSeconds(1))
                    .drainTimeout(Duration.ofMillis(200)));
            write(0);
            eventually(() -> assertThatIOException()
                    .isThrownBy(() -> writer.flush(true))
                    .withMessageContaining("no address answers as the leader")
                    .withMessageContaining(frozen.endpoint() + ": TIMED_OUT")
                    .withMessageContaining(standby.endpoint() + ": UNAVAILABLE: a standby"));
            assertThat(writer.snapshotState(1).get(0)).hasSize(1);
        }
    }

    @Test
    void aRefusedTokenIsNamedButNotShown() throws Exception {
        try (StandIn leader = new StandIn();
                StandIn standby = StandIn.standby()) {
            leader.refusesTokens = true;
            open(at(leader.endpoint(), standby.endpoint()).token("hunter2").drainTimeout(Duration.ofMillis(200)));
            write(0);
            eventually(() -> assertThatIOException()
                    .isThrownBy(() -> writer.flush(true))
                    .withMessageContaining("the token was refused")
                    .withMessageContaining(leader.endpoint() + ": UNAUTHENTICATED: not Bearer ******")
                    .withMessageNotContaining("hunter2"));
        }
    }

    @Test
    void theRealServiceIsFoundOverTlsPastAFrozenAddress(@TempDir Path folder) throws Exception {
        Certificate certificate = Certificate.create(folder);
        try (Service tieout = new Service(folder).secure(certificate).start();
                Relay frozen = new Relay(tieout.endpoint())) {
            frozen.freeze();
            open(at(frozen.endpoint(), tieout.endpoint())
                    .trustedCertificates(certificate.file().toString())
                    .token(Service.token("ingest"))
                    .requestTimeout(FOREVER));
            deliver(0);
            assertThat(tieout.rows("SELECT event_id FROM failures")).containsExactly("e0");
        }
    }
}
