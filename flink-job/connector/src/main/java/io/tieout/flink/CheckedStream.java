package io.tieout.flink;

import io.tieout.flink.internal.operator.CheckOperator;
import io.tieout.flink.internal.operator.Topology;
import io.tieout.flink.internal.operator.WindowGrid;
import java.io.IOException;
import java.util.List;
import org.apache.flink.api.common.JobExecutionResult;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;

/** The streams of an attached {@link TieoutCheck}. tieout gets the failures and closes whether or not they are used. */
public final class CheckedStream<T> {
    private final Topology topology;
    private final DataStream<T> rows;
    private final DataStream<RowFailure> failures;
    private final DataStream<WindowClose> closes;
    private DataStream<WindowResult> results;

    CheckedStream(Topology topology, WindowGrid grid, SingleOutputStreamOperator<T> checked) {
        this.topology = topology;
        rows = checked;
        failures = checked.getSideOutput(CheckOperator.FAILURES);
        closes = topology.closes(checked.getSideOutput(CheckOperator.TALLIES));
        topology.sendFailures(failures, grid);
        topology.sendCloses(closes);
    }

    /** The rows that no check dropped, late ones too, with the input's timestamps and watermarks. */
    public DataStream<T> rows() {
        return rows;
    }

    /** Every failure with its payload, whatever the sink sheds: for a dead-letter table. */
    public DataStream<RowFailure> failures() {
        return failures;
    }

    public DataStream<WindowClose> closes() {
        return closes;
    }

    /** tieout's answer to each close, at least once and in any order. Waiting for one holds up no checkpoint. */
    public DataStream<WindowResult> results() {
        if (results == null) {
            results = topology.results(closes);
        }
        return results;
    }

    /**
     * Asks for what {@link #results} had not yet given when the input ended. A job cannot wait for those itself: tieout
     * waits for the target's last commit, which waits for the job to end. Blocks for at most the result time-out.
     * With several addresses it follows the leader, and waits for one for up to the drain time-out; the last search for
     * one may add a request time-out to either.
     */
    public List<WindowResult> remainingResults(JobExecutionResult finished) throws IOException, InterruptedException {
        return topology.remainingResults(finished);
    }
}
