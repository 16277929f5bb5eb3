import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.MetadataUtils;
import java.net.URI;
import java.time.Duration;
import java.time.Instant;
import java.util.Iterator;
import java.util.Scanner;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import java.util.function.Supplier;
import java.util.stream.Collectors;
import rewake.v1.AdmissionGrpc;
import rewake.v1.Approve;
import rewake.v1.CreateSessionRequest;
import rewake.v1.Decline;
import rewake.v1.Outcome;
import rewake.v1.Part;
import rewake.v1.PromptAndSubscribeRequest;
import rewake.v1.Reply;
import rewake.v1.ReplyRequest;
import rewake.v1.Request;
import rewake.v1.RequestKind;
import rewake.v1.SubscribeResponse;
import rewake.v1.WaitResponse;

/** Sends one prompt, asks for its approvals on the terminal, and prints the answer. */
public final class Ask {
  private static final Duration PATIENCE = Duration.ofMinutes(1);
  private static final Duration RETRY_DELAY = Duration.ofMillis(500);
  /** A connection that breaks in mid-call can show as any of these. */
  private static final Set<Status.Code> BROKEN =
      Set.of(Status.Code.UNAVAILABLE, Status.Code.CANCELLED, Status.Code.INTERNAL, Status.Code.UNKNOWN);

  private final AdmissionGrpc.AdmissionBlockingStub admission;
  private final PromptAndSubscribeRequest.Builder call = PromptAndSubscribeRequest.newBuilder();
  private final Scanner terminal = new Scanner(System.in);
  private Instant lastHeard = Instant.now();

  private Ask(AdmissionGrpc.AdmissionBlockingStub admission, String sessionId, String text, String inputId) {
    this.admission = admission;
    call.setCreate(CreateSessionRequest.getDefaultInstance()).setUntilOutcome(true).setThroughOutages(true);
    call.getPromptBuilder().setSessionId(sessionId).setInputId(inputId).getPromptBuilder().setText(text);
  }

  public static void main(String[] args) throws InterruptedException {
    URI url = URI.create(System.getenv().getOrDefault("REWAKE_URL", "http://127.0.0.1:7400"));
    if (args.length < 2 || args.length > 3 || url.getHost() == null || url.getPort() < 0) {
      System.err.println("usage: [REWAKE_URL=http://HOST:PORT] [REWAKE_API_KEY=KEY] ask SESSION TEXT [INPUT_ID]");
      System.exit(2);
    }
    ManagedChannelBuilder<?> builder = ManagedChannelBuilder.forAddress(url.getHost(), url.getPort());
    if (url.getScheme().equals("http")) builder.usePlaintext();
    // Pings find a connection whose other end has vanished.
    ManagedChannel channel = builder.keepAliveTime(20, TimeUnit.SECONDS).build();
    Metadata headers = new Metadata();
    String key = System.getenv("REWAKE_API_KEY");
    if (key != null) headers.put(Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER), "Bearer " + key);
    var admission =
        AdmissionGrpc.newBlockingStub(channel).withInterceptors(MetadataUtils.newAttachHeadersInterceptor(headers));

    // The id is made before the first try, so that no later one records the prompt again.
    String inputId = args.length == 3 ? args[2] : UUID.randomUUID().toString();
    int exitCode = 1;
    try {
      exitCode = new Ask(admission, args[0], args[1], inputId).run();
    } catch (StatusRuntimeException error) {
      System.err.println(printable(error.getMessage()));
    } finally {
      channel.shutdownNow();
    }
    System.exit(exitCode);
  }

  private int run() throws InterruptedException {
    WaitResponse ended = retrying(this::follow);
    while (ended.getOutcome() == Outcome.OUTCOME_NEEDS_REPLY && approveOrDecline(ended.getRequests(0))) {
      ended = retrying(this::follow);
    }
    if (ended.getOutcome() != Outcome.OUTCOME_ANSWERED) {
      System.err.println(printable(ended.getOutcome() + " " + ended.getError().getMessage()));
      return 1;
    }
    var parts = ended.getMessage().getAssistant().getPartsList();
    System.out.println(printable(parts.stream().map(Part::getText).collect(Collectors.joining())));
    return 0;
  }

  /** Makes the call, and reads its stream to the outcome. Made again, it goes on from the last event. */
  private WaitResponse follow() {
    for (Iterator<SubscribeResponse> items = admission.promptAndSubscribe(call.build()); items.hasNext(); ) {
      SubscribeResponse item = items.next();
      lastHeard = Instant.now();
      if (item.hasOutcome()) return item.getOutcome();
      if (item.hasEvent()) call.setAfterSeq(item.getEvent().getSeq());
      Part part = item.getEvent().getPartFinished().getPart();
      if (part.hasToolCall()) System.err.println(printable("[calling " + part.getToolCall().getName() + "]"));
    }
    throw Status.UNAVAILABLE.withDescription("the stream ended early").asRuntimeException();
  }

  /** Returns false if the request is left for somebody else. */
  private boolean approveOrDecline(Request request) throws InterruptedException {
    if (request.getKind() != RequestKind.REQUEST_KIND_APPROVAL) return false;
    System.err.println(printable("Allow " + request.getTool() + " " + request.getArguments() + "? [y/n]"));
    if (!terminal.hasNextLine()) return false;
    Reply.Builder reply = Reply.newBuilder();
    if (terminal.nextLine().strip().equals("y")) reply.setApprove(Approve.getDefaultInstance());
    else reply.setDecline(Decline.getDefaultInstance());
    var replyRequest =
        ReplyRequest.newBuilder().setSessionId(request.getSessionId()).setRequestId(request.getId()).setReply(reply);
    retrying(() -> admission.withDeadlineAfter(PATIENCE.toSeconds(), TimeUnit.SECONDS).reply(replyRequest.build()));
    return true;
  }

  private <T> T retrying(Supplier<T> attempt) throws InterruptedException {
    lastHeard = Instant.now();
    while (true) {
      try {
        return attempt.get();
      } catch (StatusRuntimeException error) {
        if (!BROKEN.contains(error.getStatus().getCode()) || Instant.now().isAfter(lastHeard.plus(PATIENCE))) {
          throw error;
        }
        Thread.sleep(RETRY_DELAY.toMillis());
      }
    }
  }

  /** A model must not be able to send escape sequences to the terminal. */
  private static String printable(String text) {
    return text.replaceAll("[\\p{Cc}&&[^\\n\\t]]", "");
  }
}
