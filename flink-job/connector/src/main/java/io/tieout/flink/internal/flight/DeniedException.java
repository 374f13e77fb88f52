package io.tieout.flink.internal.flight;

import java.io.IOException;

/** tieout does not accept the token. Someone has to put that right: a change of leader will not. */
public final class DeniedException extends IOException {
    private static final long serialVersionUID = 1L;

    DeniedException(String message) {
        super(message);
    }
}
