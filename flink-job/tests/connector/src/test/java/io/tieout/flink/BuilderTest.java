package io.tieout.flink;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatIllegalArgumentException;

import java.time.Duration;
import java.time.Instant;
import java.util.List;
import org.apache.flink.configuration.MemorySize;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.util.InstantiationUtil;
import org.assertj.core.api.ThrowableAssert.ThrowingCallable;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Nothing here connects. */
class BuilderTest {
    private static final String ENDPOINT = "grpc://127.0.0.1:1";

    private static TieoutCheck.Builder<String> blank() {
        return TieoutCheck.builder("payments", TieoutOptions.of(ENDPOINT));
    }

    private static TieoutCheck.Builder<String> complete() {
        return blank().window(Duration.ofMinutes(5)).eventTime(Instant::parse).key(row -> row);
    }

    private static void refuses(String message, ThrowingCallable call) {
        assertThatIllegalArgumentException().isThrownBy(call).withMessageContaining(message);
    }

    @Test
    void aCheckNamesWhatIsMissingOrWrong() {
        refuses("needs window", () -> blank().build());
        refuses("needs eventTime", () -> blank().window(Duration.ofSeconds(1)).build());
        refuses("needs key", () -> blank().window(Duration.ofSeconds(1))
                .eventTime(Instant::parse)
                .build());
        refuses("whole seconds", () -> blank().window(Duration.ofMillis(1500)));
        refuses("the window must be from", () -> blank().window(Duration.ZERO));
        refuses("the check's name", () -> TieoutCheck.builder(" ", TieoutOptions.of(ENDPOINT)));
        refuses("two row checks named `a`", () -> blank().rowCheck("a", "1", row -> true)
                .rowCheck("a", "2", row -> true));
        refuses("reserved", () -> blank().rowCheck("tieout.shed", "1", row -> true));
        refuses("the version of row check `a`", () -> blank().rowCheck("a", "", row -> true));
        refuses("no row to pass on", () -> blank().parseable("1", OnFailure.PASS_ON));
        Thread captured = new Thread();
        refuses("row check `a` is not serializable: it holds a java.lang.Thread", () -> blank().rowCheck(
                        "a", "1", row -> captured.isAlive()));
        refuses("use attachSourced", () -> complete()
                .backlog(offsets -> List.of())
                .build()
                .attach(new StreamExecutionEnvironment().fromData("a")));
    }

    @ParameterizedTest
    @CsvSource({
        "http://127.0.0.1:1, the scheme is neither",
        "127.0.0.1:1, grpc://HOST:PORT",
        "grpc://127.0.0.1, no valid port",
        "grpc://127.0.0.1:70000, no valid port",
        "grpc:///x, no valid host",
        "grpc://me:hunter2@127.0.0.1:1, no user",
        "grpc://127.0.0.1:1?token=hunter2, no user",
        "grpc://hunter2 x:1, Illegal character",
        "'grpc://127.0.0.1:1,', address 2 of the endpoint must not be empty",
        "' ,grpc://127.0.0.1:1', address 1 of the endpoint must not be empty",
        "'grpc://127.0.0.1:1,127.0.0.1:2', address 2 of the endpoint must be grpc://HOST:PORT",
        "'grpc://127.0.0.1:1,grpc://me:hunter2@127.0.0.1:2', no user",
        "'grpc://127.0.0.1:1,grpc+tls://127.0.0.1:2', all grpc:// or all grpc+tls://",
        "'grpc://localhost:1,grpc://LOCALHOST:1/', address 2 of the endpoint repeats"
    })
    void aBadEndpointIsRefusedAndNotRepeated(String endpoint, String message) {
        assertThatIllegalArgumentException()
                .isThrownBy(() -> TieoutOptions.of(endpoint))
                .withMessageContaining(message)
                .withMessageNotContaining("hunter2")
                .withNoCause();
    }

    @Test
    void anEndpointMayBeAList() throws Exception {
        TieoutOptions options = InstantiationUtil.clone(TieoutOptions.of(ENDPOINT + ", grpc://[::1]:2"));
        assertThat(options.endpoints()).map(String::valueOf).containsExactly(ENDPOINT, "grpc://[::1]:2");
        assertThat(options.endpoint()).hasToString(ENDPOINT);
        assertThat(options.toString()).contains(ENDPOINT + ",grpc://[::1]:2");
        refuses("at most 16", () -> TieoutOptions.of((ENDPOINT + ",").repeat(16) + ENDPOINT));
    }

    @Test
    void optionsThatCannotWorkAreRefused() {
        refuses(
                "not both",
                () -> TieoutOptions.builder(ENDPOINT).token("a").tokenFile("b").build());
        refuses("grpc+tls://", () -> TieoutOptions.builder(ENDPOINT)
                .trustedCertificates("ca.pem")
                .build());
        refuses("printable ASCII", () -> TieoutOptions.builder(ENDPOINT).token("a\n"));
        refuses("from 1 kb", () -> TieoutOptions.builder(ENDPOINT).bufferSize(MemorySize.ZERO));
        refuses("request time-out", () -> TieoutOptions.builder(ENDPOINT).requestTimeout(Duration.ofSeconds(-1)));
    }

    @Test
    void theTokenIsHidden() {
        assertThat(TieoutOptions.builder(ENDPOINT).token("hunter2").build().toString())
                .contains(ENDPOINT)
                .doesNotContain("hunter2");
    }

    @Test
    void theCheckRunsInTheSourcesTaskAndEveryStepHasAUid() {
        StreamExecutionEnvironment env = new StreamExecutionEnvironment();
        env.getConfig().disableAutoGeneratedUIDs();
        var source = env.fromSequence(0, 1)
                .uid("source")
                .setParallelism(3)
                .map(String::valueOf)
                .uid("text")
                .setParallelism(3);
        complete().build().attach(source).results();

        assertThat(env.getStreamGraph().getJobGraph().getVertices())
                .extracting(vertex ->
                        vertex.getParallelism() + " " + vertex.getName().contains("payments check"))
                .containsExactlyInAnyOrder("3 true", "1 false");
    }
}
