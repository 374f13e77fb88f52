package io.tieout.flink.internal.operator;

import io.tieout.flink.BacklogProbe;
import io.tieout.flink.PartitionProgress;
import io.tieout.flink.RowFailure;
import io.tieout.flink.TieoutOptions;
import io.tieout.flink.TieoutSinks;
import io.tieout.flink.WindowClose;
import io.tieout.flink.WindowResult;
import io.tieout.flink.internal.flight.Preflight;
import io.tieout.flink.internal.sink.FailureBuffer;
import io.tieout.flink.internal.sink.Pace;
import io.tieout.flink.internal.sink.TieoutSink;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Optional;
import java.util.function.Function;
import org.apache.flink.api.common.JobExecutionResult;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamSink;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.operators.ChainingStrategy;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.transformations.PhysicalTransformation;

/** Adds one check's operators to a job. Savepoints hold their uids, so the steps' names must never change. */
public final class Topology {
    private final String checkName;
    private final TieoutOptions options;
    private final Function<String, Optional<String>> uids;

    public Topology(String checkName, TieoutOptions options) {
        this(checkName, options, step -> Optional.of("tieout-" + checkName + "-" + step));
    }

    /** For SQL, whose planner gives out the uids. */
    public Topology(String checkName, TieoutOptions options, Function<String, Optional<String>> uids) {
        this.checkName = checkName;
        this.options = options;
        this.uids = uids;
    }

    /** Runs the operator in its input's tasks, so that rows are neither shuffled nor reordered. */
    public <I, O> SingleOutputStreamOperator<O> chain(
            DataStream<I> input, String step, TypeInformation<O> type, OneInputStreamOperator<I, O> operator) {
        SingleOutputStreamOperator<O> output = input.transform(nameOf(step), type, operator);
        output.getTransformation()
                .setParallelism(
                        input.getParallelism(), input.getTransformation().isParallelismConfigured());
        ((PhysicalTransformation<?>) output.getTransformation()).setChainingStrategy(ChainingStrategy.ALWAYS);
        uids.apply(step).ifPresent(output::uid);
        return output;
    }

    private <I, O> DataStream<O> funnel(
            DataStream<I> input, String step, Class<O> type, OneInputStreamOperator<I, O> operator) {
        return chain(input, step, Types.POJO(type), operator).forceNonParallel();
    }

    public DataStream<WindowClose> closes(DataStream<Tally> tallies) {
        return funnel(tallies.global(), "windows", WindowClose.class, new CloseOperator(checkName));
    }

    /** The probe may be null, unless it is complete. */
    public DataStream<PartitionProgress> progress(
            DataStream<Position> positions, Duration interval, BacklogProbe probe, boolean isProbeComplete) {
        return funnel(
                positions.global(),
                "positions",
                PartitionProgress.class,
                new ProgressOperator(checkName, interval, probe, isProbeComplete));
    }

    public DataStream<WindowResult> results(DataStream<WindowClose> closes) {
        return funnel(closes, "results", WindowResult.class, new ResultOperator(options, nameOf("unanswered")));
    }

    public DataStreamSink<RowFailure> sendFailures(DataStream<RowFailure> failures, WindowGrid grid) {
        return send(failures, "failures", new TieoutSink<>(options, FailureBuffer::new, Pace.ofFailures(grid)));
    }

    public DataStreamSink<WindowClose> sendCloses(DataStream<WindowClose> closes) {
        return send(closes, "closes", TieoutSinks.closes(options));
    }

    public DataStreamSink<PartitionProgress> sendProgress(DataStream<PartitionProgress> progress) {
        return send(progress, "progress", TieoutSinks.progress(options));
    }

    private <T> DataStreamSink<T> send(DataStream<T> rows, String step, Sink<T> sink) {
        DataStreamSink<T> sent = rows.sinkTo(sink).name(nameOf(step));
        sent.getTransformation()
                .setParallelism(rows.getParallelism(), rows.getTransformation().isParallelismConfigured());
        uids.apply(step).ifPresent(sent::uid);
        return sent;
    }

    public List<WindowResult> remainingResults(JobExecutionResult finished) throws IOException, InterruptedException {
        List<byte[]> unanswered = finished.getAccumulatorResult(nameOf("unanswered"));
        if (unanswered == null) {
            throw new IllegalStateException("remainingResults needs a job that used results() and ran to its end");
        }
        List<WindowClose> closes = new ArrayList<>();
        for (byte[] encoded : unanswered) {
            closes.addAll(ResultOperator.decode(encoded));
        }
        if (closes.isEmpty()) {
            return new ArrayList<>();
        }
        Preflight.check(options);
        return LastResults.fetch(options, closes);
    }

    private String nameOf(String step) {
        return "tieout " + checkName + " " + step;
    }
}
