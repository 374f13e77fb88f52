package io.tieout.flink;

import static io.tieout.flink.internal.Require.positive;
import static io.tieout.flink.internal.Require.present;
import static io.tieout.flink.internal.Require.text;
import static org.apache.flink.util.Preconditions.checkArgument;

import java.io.Serializable;
import java.net.URI;
import java.net.URISyntaxException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.stream.Collectors;
import org.apache.flink.configuration.MemorySize;

/** Where tieout is, and what to do while it does not answer. Immutable; {@link #toString} hides the token. */
public final class TieoutOptions implements Serializable {
    private static final long serialVersionUID = 1L;
    private static final String TLS_SCHEME = "grpc+tls";
    private static final int MAX_ENDPOINTS = 16;

    private final URI endpoint;

    /** Null in a job graph that a connector without lists wrote. */
    private final URI[] endpoints;

    private final String token;
    private final String tokenFile;
    private final String trustedCertificates;
    private final long bufferBytes;
    private final WhenFull whenFull;
    private final Duration requestTimeout;
    private final Duration holdTimeout;
    private final Duration drainTimeout;
    private final Duration resultTimeout;

    private TieoutOptions(Builder builder) {
        endpoint = builder.endpoints.get(0);
        endpoints = builder.endpoints.toArray(new URI[0]);
        token = builder.token;
        tokenFile = builder.tokenFile;
        trustedCertificates = builder.trustedCertificates;
        bufferBytes = builder.bufferBytes;
        whenFull = builder.whenFull;
        requestTimeout = builder.requestTimeout;
        holdTimeout = builder.holdTimeout;
        drainTimeout = builder.drainTimeout;
        resultTimeout = builder.resultTimeout;
    }

    /** The defaults, for an endpoint as {@link #builder} takes it. */
    public static TieoutOptions of(String endpoint) {
        return builder(endpoint).build();
    }

    /**
     * For {@code grpc://HOST:PORT} or {@code grpc+tls://HOST:PORT}. For a leader and its standbys, give them all, in
     * any order, with commas between.
     */
    public static Builder builder(String endpoint) {
        String[] entries = text(endpoint, "the endpoint").split(",", -1);
        return new Builder(entries.length == 1 ? List.of(parse(endpoint, "the endpoint")) : parseList(entries));
    }

    private static List<URI> parseList(String[] entries) {
        checkArgument(entries.length <= MAX_ENDPOINTS, "the endpoint may list at most %s addresses", MAX_ENDPOINTS);
        List<URI> uris = new ArrayList<>();
        for (String entry : entries) {
            String what = "address " + (uris.size() + 1) + " of the endpoint";
            URI uri = parse(text(entry, what).strip(), what);
            for (URI earlier : uris) {
                // Otherwise one slip would send the token in the clear, and only after a change of leader.
                checkArgument(
                        uri.getScheme().equals(earlier.getScheme()),
                        "the endpoint's addresses must be all grpc:// or all grpc+tls://");
                checkArgument(
                        uri.getPort() != earlier.getPort() || !uri.getHost().equalsIgnoreCase(earlier.getHost()),
                        "%s repeats an earlier one",
                        what);
            }
            uris.add(uri);
        }
        return uris;
    }

    private static URI parse(String endpoint, String what) {
        // A mistaken endpoint may hold a secret, so no message repeats it.
        String form = what + " must be grpc://HOST:PORT or grpc+tls://HOST:PORT";
        URI uri;
        try {
            uri = new URI(endpoint);
        } catch (URISyntaxException e) {
            throw new IllegalArgumentException(form + ": " + e.getReason());
        }
        checkArgument(
                "grpc".equals(uri.getScheme()) || TLS_SCHEME.equals(uri.getScheme()), form + ": the scheme is neither");
        checkArgument(uri.getHost() != null, form + ": it has no valid host");
        checkArgument(uri.getPort() > 0 && uri.getPort() < 65536, form + ": it has no valid port");
        checkArgument(
                uri.getUserInfo() == null
                        && uri.getQuery() == null
                        && uri.getPath().length() <= 1,
                form + ", with no user, path or query");
        return uri;
    }

    /** The first of {@link #endpoints}. */
    public URI endpoint() {
        return endpoint;
    }

    /** Every address, in the order given. */
    public List<URI> endpoints() {
        return endpoints == null ? List.of(endpoint) : List.of(endpoints);
    }

    public boolean usesTls() {
        return TLS_SCHEME.equals(endpoint.getScheme());
    }

    public Optional<String> token() {
        return Optional.ofNullable(token);
    }

    public Optional<String> tokenFile() {
        return Optional.ofNullable(tokenFile);
    }

    public Optional<String> trustedCertificates() {
        return Optional.ofNullable(trustedCertificates);
    }

    public MemorySize bufferSize() {
        return new MemorySize(bufferBytes);
    }

    public WhenFull whenFull() {
        return whenFull;
    }

    public Duration requestTimeout() {
        return requestTimeout;
    }

    public Duration holdTimeout() {
        return holdTimeout;
    }

    public Duration drainTimeout() {
        return drainTimeout;
    }

    public Duration resultTimeout() {
        return resultTimeout;
    }

    @Override
    public String toString() {
        String addresses = endpoints().stream().map(URI::toString).collect(Collectors.joining(","));
        return "TieoutOptions{" + addresses + (token == null ? "" : " token=******") + " bufferSize=" + bufferSize()
                + " whenFull=" + whenFull + "}";
    }

    /** Each method refuses a bad value at once. */
    public static final class Builder {
        private final List<URI> endpoints;
        private String token;
        private String tokenFile;
        private String trustedCertificates;
        private long bufferBytes = MemorySize.ofMebiBytes(16).getBytes();
        private WhenFull whenFull = WhenFull.SHED;
        private Duration requestTimeout = Duration.ofSeconds(10);
        private Duration holdTimeout = Duration.ofMinutes(5);
        private Duration drainTimeout = Duration.ofMinutes(1);
        private Duration resultTimeout = Duration.ofMinutes(30);

        private Builder(List<URI> endpoints) {
            this.endpoints = endpoints;
        }

        /** A bearer token. It travels in the job graph; {@link #tokenFile} keeps it out. */
        public Builder token(String token) {
            checkArgument(
                    text(token, "the token").matches("[!-~]+"), "the token must be printable ASCII with no spaces");
            this.token = token;
            return this;
        }

        /** A file on each task manager that holds the token. It is read for each connection, so it can be rotated. */
        public Builder tokenFile(String path) {
            tokenFile = text(path, "the token file");
            return this;
        }

        /** A PEM file on each task manager, with the certificates to trust instead of the JVM's. */
        public Builder trustedCertificates(String path) {
            trustedCertificates = text(path, "the trusted certificates' file");
            return this;
        }

        /** How much each sink subtask keeps, on the heap and in checkpoints, until tieout has it. Default 16 MiB. */
        public Builder bufferSize(MemorySize size) {
            long bytes = present(size, "the buffer size").getBytes();
            checkArgument(bytes >= 1 << 10 && bytes <= 1 << 30, "the buffer size must be from 1 kb to 1 gb: %s", size);
            bufferBytes = bytes;
            return this;
        }

        /** Default {@link WhenFull#SHED}. */
        public Builder whenFull(WhenFull whenFull) {
            this.whenFull = present(whenFull, "whenFull");
            return this;
        }

        /** How long one batch may take before it is sent again. Default 10 seconds. */
        public Builder requestTimeout(Duration timeout) {
            requestTimeout = positive(timeout, "the request time-out");
            return this;
        }

        /** How long {@link WhenFull#HOLD} waits for room before it fails the job. Default 5 minutes. */
        public Builder holdTimeout(Duration timeout) {
            holdTimeout = positive(timeout, "the hold time-out");
            return this;
        }

        /** How long a job whose input has ended waits for tieout to take the rest, before it fails. Default 1 minute. */
        public Builder drainTimeout(Duration timeout) {
            drainTimeout = positive(timeout, "the drain time-out");
            return this;
        }

        /** How long to wait for a window's result before asking again. Default 30 minutes. */
        public Builder resultTimeout(Duration timeout) {
            resultTimeout = positive(timeout, "the result time-out");
            return this;
        }

        public TieoutOptions build() {
            checkArgument(token == null || tokenFile == null, "set a token or a token file, not both");
            checkArgument(
                    trustedCertificates == null
                            || TLS_SCHEME.equals(endpoints.get(0).getScheme()),
                    "trusted certificates need a grpc+tls:// endpoint");
            return new TieoutOptions(this);
        }
    }
}
