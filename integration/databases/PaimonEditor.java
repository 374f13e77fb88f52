import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.time.LocalDateTime;
import java.time.ZoneOffset;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.paimon.catalog.Catalog;
import org.apache.paimon.catalog.CatalogContext;
import org.apache.paimon.catalog.CatalogFactory;
import org.apache.paimon.catalog.Identifier;
import org.apache.paimon.data.BinaryRow;
import org.apache.paimon.data.GenericRow;
import org.apache.paimon.data.Timestamp;
import org.apache.paimon.disk.IOManager;
import org.apache.paimon.options.Options;
import org.apache.paimon.schema.Schema;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.JsonNode;
import org.apache.paimon.shade.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.paimon.table.Table;
import org.apache.paimon.table.sink.BatchTableCommit;
import org.apache.paimon.table.sink.BatchTableWrite;
import org.apache.paimon.table.sink.BatchWriteBuilder;
import org.apache.paimon.table.source.ReadBuilder;
import org.apache.paimon.types.DataTypes;
import org.apache.paimon.types.RowKind;

/**
 * Changes and reads primary-key tables with Paimon's own library. {@code paimon_editor.py} runs it.
 *
 * <p>Its argument is the catalog's options, as JSON. Each line of input is a JSON request, and is answered by one line
 * of JSON.
 */
public final class PaimonEditor {
    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var json = new ObjectMapper();
        var options = new Options();
        json.readTree(arguments[0])
                .fields()
                .forEachRemaining(it -> options.set(it.getKey(), it.getValue().asText()));
        try (Catalog catalog = CatalogFactory.createCatalog(CatalogContext.create(options))) {
            for (String line = input.readLine(); line != null; line = input.readLine()) {
                System.out.println(json.writeValueAsString(answer(catalog, json.readTree(line))));
            }
        }
    }

    private static List<List<Long>> answer(Catalog catalog, JsonNode request) throws Exception {
        Identifier id = Identifier.fromString(request.get("table").asText());
        Map<String, String> options = new HashMap<>();
        request.get("options")
                .fields()
                .forEachRemaining(it -> options.put(it.getKey(), it.getValue().asText()));
        String action = request.get("action").asText();
        switch (action) {
            case "create" -> create(catalog, id, options);
            case "read" -> {
                return read(catalog.getTable(id).copy(options));
            }
            default -> write(catalog.getTable(id).copy(options), action, request.get("rows"));
        }
        return List.of();
    }

    private static void create(Catalog catalog, Identifier id, Map<String, String> options) throws Exception {
        Schema schema = Schema.newBuilder()
                .column("id", DataTypes.BIGINT())
                .column("v", DataTypes.BIGINT())
                .column("paid_at", DataTypes.TIMESTAMP_WITH_LOCAL_TIME_ZONE(6))
                .column("updated_at", DataTypes.TIMESTAMP_WITH_LOCAL_TIME_ZONE(6))
                .primaryKey("id")
                .options(options)
                .build();
        catalog.createDatabase(id.getDatabaseName(), true);
        catalog.createTable(id, schema, false);
    }

    private static void write(Table table, String action, JsonNode rows) throws Exception {
        BatchWriteBuilder builder = table.newBatchWriteBuilder();
        if (action.equals("overwrite")) {
            builder = builder.withOverwrite();
        }
        try (IOManager scratch = IOManager.create(System.getProperty("java.io.tmpdir"));
                BatchTableWrite write = builder.newWrite();
                BatchTableCommit commit = builder.newCommit()) {
            write.withIOManager(scratch);
            RowKind kind = action.equals("delete") ? RowKind.DELETE : RowKind.INSERT;
            for (JsonNode row : rows) {
                Long value = row.get(1).isNull() ? null : row.get(1).asLong();
                write.write(GenericRow.ofKind(kind, row.get(0).asLong(), value, time(row.get(2)), time(row.get(3))));
            }
            if (action.equals("compact")) {
                write.compact(BinaryRow.EMPTY_ROW, 0, true);
            }
            commit.commit(write.prepareCommit());
        }
    }

    private static Timestamp time(JsonNode text) {
        return text.isNull()
                ? null
                : Timestamp.fromLocalDateTime(LocalDateTime.ofInstant(Instant.parse(text.asText()), ZoneOffset.UTC));
    }

    private static List<List<Long>> read(Table table) throws Exception {
        ReadBuilder builder = table.newReadBuilder();
        List<List<Long>> rows = new ArrayList<>();
        builder.newRead()
                .createReader(builder.newScan().plan())
                .forEachRemaining(row -> rows.add(List.of(
                        row.getLong(0), row.getLong(1), row.getTimestamp(2, 6).getMillisecond())));
        return rows;
    }
}
