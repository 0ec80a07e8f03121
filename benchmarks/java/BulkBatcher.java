import com.google.cloud.bigtable.data.v2.BigtableDataClient;
import com.google.cloud.bigtable.data.v2.BigtableDataSettings;
import com.google.cloud.bigtable.data.v2.models.RowMutationEntry;
import com.google.cloud.bigtable.data.v2.models.TableId;
import com.google.cloud.bigtable.data.v2.stub.metrics.NoopMetricsProvider;
import com.google.protobuf.ByteString;
import com.google.protobuf.UnsafeByteOperations;
import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Locale;
import java.util.logging.LogManager;

/**
 * Writes the benchmark's trips with the bulk batcher of Google's client, which Beam's BigtableIO
 * wraps. Prints the CPU and wall seconds of one pass, once the compiler is warm.
 */
public final class BulkBatcher {
  private static final int WARM_UP_ROWS = 300_000;
  private static final ByteString SECONDS = ByteString.copyFromUtf8("seconds");
  private static final ByteString FARE = ByteString.copyFromUtf8("fare");
  private static final ByteString MILES = ByteString.copyFromUtf8("miles");
  private static final ByteString SHARED = ByteString.copyFromUtf8("shared");
  private static final ByteString ZONE = ByteString.copyFromUtf8("zone");
  private static final ByteString TRUE = ByteString.copyFrom(new byte[] {-1});
  private static final ByteString FALSE = ByteString.copyFrom(new byte[] {0});
  private static final byte[] EMPTY_KEY = "trip#0000000000".getBytes(StandardCharsets.UTF_8);

  record Trip(long id, long seconds, float fare, double miles, boolean shared, String zone) {
    static Trip parse(String line) {
      String[] cells = line.split("\t");
      return new Trip(
          Long.parseLong(cells[0]),
          Long.parseLong(cells[1]),
          Float.parseFloat(cells[2]),
          Double.parseDouble(cells[3]),
          Boolean.parseBoolean(cells[4]),
          cells[5]);
    }
  }

  public static void main(String[] arguments) throws Exception {
    List<Trip> trips = Files.lines(Path.of(arguments[0])).map(Trip::parse).toList();
    long micros = Long.parseLong(arguments[1]) * 1000;
    LogManager.getLogManager().reset();
    String[] emulator = System.getenv("BIGTABLE_EMULATOR_HOST").split(":");
    BigtableDataSettings settings =
        BigtableDataSettings.newBuilderForEmulator(emulator[0], Integer.parseInt(emulator[1]))
            .setProjectId("p")
            .setInstanceId("i")
            .setMetricsProvider(NoopMetricsProvider.INSTANCE)
            .build();
    var system = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
    try (BigtableDataClient client = BigtableDataClient.create(settings)) {
      write(client, "warm-up", trips.subList(0, Math.min(WARM_UP_ROWS, trips.size())), micros);
      System.gc();
      long cpu = system.getProcessCpuTime();
      long wall = System.nanoTime();
      write(client, "t", trips, micros);
      System.out.printf(
          Locale.ROOT,
          "%f %f%n",
          (system.getProcessCpuTime() - cpu) / 1e9,
          (System.nanoTime() - wall) / 1e9);
    }
  }

  private static void write(BigtableDataClient client, String table, List<Trip> trips, long micros)
      throws InterruptedException {
    // Closing waits for every row, and throws if one has failed.
    try (var batcher = client.newBulkMutationBatcher(TableId.of(table))) {
      for (Trip trip : trips) {
        batcher.add(
            RowMutationEntry.create(key(trip.id))
                .setCell("f", SECONDS, micros, cell(ByteBuffer.allocate(8).putLong(trip.seconds)))
                .setCell("f", FARE, micros, cell(ByteBuffer.allocate(4).putFloat(trip.fare)))
                .setCell("f", MILES, micros, cell(ByteBuffer.allocate(8).putDouble(trip.miles)))
                .setCell("f", SHARED, micros, trip.shared ? TRUE : FALSE)
                .setCell("f", ZONE, micros, ByteString.copyFromUtf8(trip.zone)));
      }
    }
  }

  /** By hand, since String.format would cost a good part of the row. */
  private static ByteString key(long id) {
    byte[] key = EMPTY_KEY.clone();
    for (int at = key.length - 1; id > 0; at--, id /= 10) {
      key[at] += id % 10;
    }
    return UnsafeByteOperations.unsafeWrap(key);
  }

  private static ByteString cell(ByteBuffer value) {
    return UnsafeByteOperations.unsafeWrap(value.array());
  }
}
