import io.grpc.Grpc;
import io.grpc.InsecureChannelCredentials;
import io.grpc.Metadata;
import io.grpc.StatusException;
import io.grpc.stub.MetadataUtils;
import java.time.LocalTime;
import java.time.temporal.ChronoUnit;
import java.util.UUID;
import turnkeeper.v1.*;

/**
 * Sends, queues, interrupts, resumes by cursor, answers a client tool and stops, with unary
 * commands and Watch.
 */
public class Main {
  interface Listener {
    void on(SessionEvent event) throws StatusException;
  }

  private final SessionServiceGrpc.SessionServiceBlockingV2Stub client;
  private final String session = "java-" + UUID.randomUUID();
  private int cursor; // The seq of the last stored event seen.
  private boolean interrupted;

  Main(SessionServiceGrpc.SessionServiceBlockingV2Stub client) {
    this.client = client;
  }

  public static void main(String[] args) throws Exception {
    var server = System.getenv().getOrDefault("TURNKEEPER_SERVER", "127.0.0.1:7451");
    var token = System.getenv("TURNKEEPER_TOKEN");
    var headers = new Metadata();
    if (token != null) {
      var key = Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);
      headers.put(key, "Bearer " + token);
    }
    var channel =
        Grpc.newChannelBuilder(server, InsecureChannelCredentials.create())
            .intercept(MetadataUtils.newAttachHeadersInterceptor(headers))
            .build();
    try {
      new Main(SessionServiceGrpc.newBlockingV2Stub(channel)).converse();
    } finally {
      channel.shutdownNow();
    }
  }

  void converse() throws Exception {
    var localTime =
        ToolDefinition.newBuilder()
            .setName("local_time")
            .setDescription("The time where the user is.")
            .setInputSchemaJson("{\"type\": \"object\"}");
    var tools = ClientTools.newBuilder().addTools(localTime);
    client.send(
        SendRequest.newBuilder()
            .setSessionId(session)
            .setRequestId("story")
            .setMessage(UserMessage.newBuilder().setText("Tell me a long story."))
            .setOptions(SessionOptions.newBuilder().setClientTools(tools))
            .build());
    watchOneTurn(this::interruptAtFirstWords);
    if (!interrupted) {
      throw new IllegalStateException("no story");
    }

    // The queued turn goes on without us, and the cursor brings back what we miss.
    System.out.println("resuming after " + cursor);
    watchOneTurn(this::answerTool);

    client.stop(StopRequest.newBuilder().setSessionId(session).setRequestId("bye").build());
    System.out.println("stopped " + session);
  }

  void interruptAtFirstWords(SessionEvent event) throws StatusException {
    if (!event.hasTextDelta() || interrupted) {
      return;
    }
    interrupted = true;
    client.queue(
        QueueRequest.newBuilder()
            .setSessionId(session)
            .setRequestId("time")
            .setMessage(UserMessage.newBuilder().setText("What time is it here?"))
            .build());
    client.interrupt(
        InterruptRequest.newBuilder()
            .setSessionId(session)
            .setRequestId("enough")
            .setTurn(event.getTurn())
            .build());
  }

  void answerTool(SessionEvent event) throws StatusException {
    if (event.getToolWaiting().getWaitingOn() != WaitingOn.WAITING_ON_CLIENT) {
      return;
    }
    var callId = event.getToolWaiting().getCall().getCallId();
    var now = LocalTime.now().truncatedTo(ChronoUnit.MINUTES);
    client.resolveTool(
        ResolveToolRequest.newBuilder()
            .setSessionId(session)
            .setRequestId("answer-" + callId)
            .setCallId(callId)
            .setOutput(ToolOutput.newBuilder().setText(now.toString()))
            .build());
  }

  /** Passes on the events after the cursor until a turn ends, then hangs up. */
  void watchOneTurn(Listener listener) throws StatusException, InterruptedException {
    var stream =
        client.watch(WatchRequest.newBuilder().setSessionId(session).setAfterSeq(cursor).build());
    SessionEvent event;
    do {
      event = stream.read().getEvent();
      cursor = Math.max(cursor, event.getSeq()); // Live events have 0.
      listener.on(event);
    } while (!event.hasTurnEnded());
    stream.cancel("the turn has ended", null);
    var ended = event.getTurnEnded();
    var words = ended.getText() + ended.getDetail();
    System.out.printf("turn %d %s: \"%s\"%n", event.getTurn(), ended.getReason(), words);
  }
}
