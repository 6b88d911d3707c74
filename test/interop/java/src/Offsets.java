import java.util.List;
import org.apache.kafka.common.utils.internals.Exit;
import org.apache.kafka.tools.GetOffsetShell;

/**
 * Runs kafka-get-offsets once for each time, in one JVM, and prints the time before the tool's
 * output. The arguments are the bootstrap servers, the topic and the times.
 */
final class Offsets {
  private Offsets() {}

  public static void main(String[] args) {
    Exit.setExitProcedure(
        (code, message) -> {
          if (code != 0) {
            System.exit(code);
          }
        });
    for (String time : List.of(args).subList(2, args.length)) {
      System.out.println(time);
      GetOffsetShell.main("--bootstrap-server", args[0], "--topic", args[1], "--time", time);
    }
  }
}
