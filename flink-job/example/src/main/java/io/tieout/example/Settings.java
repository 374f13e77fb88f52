package io.tieout.example;

import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import picocli.CommandLine.Command;
import picocli.CommandLine.Help.Visibility;
import picocli.CommandLine.Option;

/** The command line. */
@Command(
        name = "run-example",
        description = "Reads order events, writes the good ones to Paimon, and reports to tieout.",
        sortOptions = false,
        showDefaultValues = true,
        usageHelpWidth = 110)
final class Settings {
    @Option(names = "--events", required = true, paramLabel = "DIR", description = "Holds partition-N.jsonl files.")
    Path events;

    @Option(names = "--warehouse", required = true, paramLabel = "DIR", description = "The Paimon warehouse.")
    Path warehouse;

    @Option(
            names = "--tieout",
            required = true,
            paramLabel = "grpc://HOST:PORT",
            description = "The service, or its leader and standbys with commas between.")
    String tieout;

    @Option(names = "--token-file", paramLabel = "FILE", description = "Holds a token with the role ingest.")
    Path tokenFile;

    @Option(names = "--check", required = true, paramLabel = "NAME", description = "The check in tieout.yaml.")
    String check;

    @Option(names = "--window", required = true, paramLabel = "TIME", description = "The check's window, such as 5m.")
    Duration window;

    @Option(
            names = "--out-of-orderness",
            defaultValue = "1s",
            paramLabel = "TIME",
            description = "How far the watermark trails the latest paid_at.")
    Duration outOfOrderness;

    @Option(
            names = "--idleness",
            defaultValue = "2s",
            paramLabel = "TIME",
            description = "When a quiet partition stops holding the watermark.")
    Duration idleness;

    @Option(
            names = "--checkpoint-interval",
            defaultValue = "1s",
            paramLabel = "TIME",
            description = "Paimon commits at each checkpoint.")
    Duration checkpointInterval;

    @Option(
            names = "--checkpoint-dir",
            paramLabel = "DIR",
            description = "Keeps checkpoints, and resumes from the latest one there.")
    Path checkpointDir;

    @Option(
            names = "--progress-interval",
            defaultValue = "500ms",
            paramLabel = "TIME",
            description = "How often each partition's progress is sent.")
    Duration progressInterval;

    @Option(names = "--parallelism", defaultValue = "1", paramLabel = "N", description = "Subtasks for each step.")
    int parallelism;

    @Option(
            names = "--flink-option",
            paramLabel = "KEY=VALUE",
            showDefaultValue = Visibility.NEVER,
            description = "A setting of the Flink cluster. May be repeated.")
    Map<String, String> flinkOptions = new HashMap<>();

    @Option(
            names = "--table-option",
            paramLabel = "KEY=VALUE",
            showDefaultValue = Visibility.NEVER,
            description = "A Paimon option for this job's writes. May be repeated.")
    Map<String, String> tableOptions = new HashMap<>();

    @Option(names = "--bounded", description = "Reads to the end of the files, and stops.")
    boolean bounded;

    @Option(names = "--help", usageHelp = true, description = "Shows this.")
    boolean help;
}
