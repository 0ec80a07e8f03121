import static com.google.cloud.bigtable.data.v2.models.Filters.FILTERS;

import com.google.cloud.bigtable.data.v2.BigtableDataClient;
import com.google.cloud.bigtable.data.v2.BigtableDataSettings;
import com.google.cloud.bigtable.data.v2.models.Query;
import com.google.cloud.bigtable.data.v2.models.Row;
import com.google.cloud.bigtable.data.v2.models.RowCell;
import com.google.cloud.bigtable.data.v2.models.TableId;
import com.google.cloud.bigtable.data.v2.stub.metrics.NoopMetricsProvider;
import com.google.protobuf.ByteString;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;

/** Reads one published run's rows, as docs/reading.md describes. Threads may share one. */
public class PublishedReader {
  private record Switch(String runId, long micros) {}

  private final BigtableDataClient client;
  private final TableId table;
  private final String name;
  private volatile Switch known;

  public PublishedReader(BigtableDataClient client, String table, String name) {
    this.client = client;
    this.table = TableId.of(table);
    this.name = name;
    this.known = readSwitch();
  }

  /** By row key, the value of this cell, which is empty for a null. */
  public Map<String, Optional<ByteString>> get(List<String> keys, String family, String qualifier) {
    while (true) {
      Switch before = known;
      var upToSwitch = FILTERS.timestamp().range().endOpen(before.micros() + 1000);
      Query query = Query.create(table);
      query.filter(FILTERS.chain().filter(upToSwitch).filter(FILTERS.limit().cellsPerColumn(1)));
      keys.forEach(query::rowKey);
      Map<String, Optional<ByteString>> values = new TreeMap<>();
      for (Row row : client.readRows(query)) {
        values.put(row.getKey().toStringUtf8(), value(row, family, qualifier));
      }
      keys.forEach(key -> values.putIfAbsent(key, Optional.empty()));
      // Cells are deleted only after a switch. So if none has come by now, the read saw them all.
      Switch after = readSwitch();
      if (after.equals(before)) {
        return values;
      }
      known = after;
    }
  }

  private Optional<ByteString> value(Row row, String family, String qualifier) {
    List<RowCell> markers = row.getCells("slicebeam", name + "/" + family + ":" + qualifier);
    long markedAt = markers.isEmpty() ? -1 : markers.get(0).getTimestamp();
    return row.getCells(family, qualifier).stream()
        .filter(cell -> cell.getTimestamp() > markedAt)
        .map(RowCell::getValue)
        .findFirst();
  }

  private Switch readSwitch() {
    Row row = client.readRow(table, "slicebeam#" + name, FILTERS.qualifier().exactMatch("run"));
    if (row == null) {
      throw new IllegalStateException("Nothing is published as " + name);
    }
    RowCell run = row.getCells("slicebeam", "run").get(0);
    return new Switch(run.getValue().toStringUtf8(), run.getTimestamp());
  }

  /** Takes PROJECT INSTANCE TABLE NAME FAMILY QUALIFIER KEY..., and prints each row's cell as text. */
  public static void main(String[] args) throws Exception {
    var settings = BigtableDataSettings.newBuilder().setProjectId(args[0]).setInstanceId(args[1]);
    try (var client = BigtableDataClient.create(settings.setMetricsProvider(NoopMetricsProvider.INSTANCE).build())) {
      new PublishedReader(client, args[2], args[3])
          .get(List.of(args).subList(6, args.length), args[4], args[5])
          .forEach((key, value) -> System.out.println(key + " " + value.map(ByteString::toStringUtf8).orElse("null")));
    }
  }
}
