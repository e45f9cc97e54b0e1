// The driver of a Java context, for JDK 11 and later. parser.go describes its frames, and language.go its requests.
// It evaluates with JShell, in its own process.

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.*;
import java.lang.reflect.Field;
import java.nio.file.*;
import java.util.*;
import java.util.stream.Collectors;
import jdk.jshell.*;

public class Driver {
    static final int PIECE = 4000;
    static final int MAX_ERROR_TEXT = 256 << 10;
    static final List<String> IMPORTS =
        List.of("io", "math", "net", "nio.file", "time", "util", "util.concurrent", "util.function", "util.regex", "util.stream");

    /** Ends an execution. */
    static class Failure extends Exception {
        final String name, traceback;

        Failure(String name, String value, String traceback) {
            super(value == null ? "" : value);
            this.name = name;
            this.traceback = traceback;
        }
    }

    final OutputStream out = new FileOutputStream(FileDescriptor.out), err = new FileOutputStream(FileDescriptor.err);
    final JShell shell = JShell.builder().executionEngine("local").build();
    final String marker;
    final InputStream requests;
    final Map<String, String> variables;
    volatile boolean interrupted;

    @SuppressWarnings("unchecked")
    Driver(String tag) throws IOException, ReflectiveOperationException {
        marker = "\u001e" + tag;
        requests = new BufferedInputStream(new FileInputStream("/dev/fd/3"));
        // Java has no call that changes what System.getenv returns.
        Field inner = System.getenv().getClass().getDeclaredField("m");
        inner.setAccessible(true);
        variables = (Map<String, String>) inner.get(System.getenv());
    }

    public static void main(String[] args) throws Exception {
        Files.delete(Path.of(args[1], "Driver.java"));
        Files.delete(Path.of(args[1]));
        new Driver(args[0]).serve();
    }

    void serve() throws IOException, Failure {
        System.setOut(new PrintStream(new BufferedOutputStream(out), false, UTF_8) {
            @Override
            public void write(byte[] data, int start, int length) {
                super.write(data, start, length);
                if (length > 0 && data[start + length - 1] == '\n') flush(); // so that a line is one write
            }
        });
        System.setErr(new PrintStream(err, true, UTF_8));
        System.getenv().forEach(System.getProperties()::putIfAbsent); // where E2B's clients look for them
        sun.misc.Signal.handle(new sun.misc.Signal("INT"), signal -> {
            interrupted = true;
            shell.stop();
        });
        for (String name : IMPORTS) shell.eval("import java." + name + ".*;");
        while (true) {
            mark('E');
            Map<String, String> env = new HashMap<>();
            for (int count = readNumber(); count > 0; count--) {
                String[] pair = readText().split("=", 2);
                env.put(pair[0], pair[1]);
            }
            execute(readText(), env);
        }
    }

    void execute(String code, Map<String, String> env) throws IOException {
        Map<String, String> before = new HashMap<>();
        env.forEach((name, value) -> {
            before.put(name, variables.get(name));
            setVariable(name, value);
        });
        interrupted = false;
        mark('B');
        try {
            String value = evaluate(code);
            if (value != null && !value.equals("null")) send('R', "{\"is_main_result\":true,\"text\":" + quoted(value) + "}");
        } catch (Failure failure) {
            send('F', String.format("{\"name\":%s,\"value\":%s,\"traceback\":%s}",
                quoted(failure.name), quoted(cut(failure.getMessage())), quoted(cut(failure.traceback))));
        }
        before.forEach(this::setVariable);
    }

    void setVariable(String name, String value) {
        if (value == null) {
            variables.remove(name);
            System.clearProperty(name);
        } else {
            variables.put(name, value);
            System.setProperty(name, value);
        }
    }

    /** Runs each snippet, and returns the last one's value if that is an expression. */
    String evaluate(String code) throws Failure {
        String value = null;
        while (!code.isBlank()) {
            SourceCodeAnalysis.CompletionInfo next = shell.sourceCodeAnalysis().analyzeCompletion(code);
            if (next.completeness() == SourceCodeAnalysis.Completeness.EMPTY) break;
            boolean whole = next.completeness().isComplete();
            List<SnippetEvent> events = interrupted ? List.of() : shell.eval(whole ? next.source() : code);
            if (interrupted) throw new Failure("Interrupted", "the code was interrupted", "");
            for (SnippetEvent event : events) {
                if (event.causeSnippet() == null) value = valueOf(event);
            }
            code = whole ? next.remaining() : "";
        }
        return value;
    }

    String valueOf(SnippetEvent event) throws Failure {
        Snippet snippet = event.snippet();
        if (event.status() == Snippet.Status.REJECTED) {
            String errors = shell.diagnostics(snippet).filter(Diag::isError).map(d -> d.getMessage(null)).collect(Collectors.joining("\n"));
            throw new Failure("CompilationError", errors, snippet.source().strip());
        }
        if (event.exception() instanceof UnresolvedReferenceException) {
            DeclarationSnippet used = ((UnresolvedReferenceException) event.exception()).getSnippet();
            String missing = shell.unresolvedDependencies(used).collect(Collectors.joining(", "));
            throw new Failure("CompilationError", used.name() + " needs what is not declared: " + missing, snippet.source().strip());
        }
        if (event.exception() != null) {
            EvalException thrown = (EvalException) event.exception();
            String name = thrown.getExceptionClassName();
            StringBuilder traceback = new StringBuilder(name + ": " + thrown.getMessage());
            for (StackTraceElement frame : thrown.getStackTrace()) traceback.append("\n\tat ").append(frame);
            throw new Failure(name.replaceAll(".*[.$]", ""), thrown.getMessage(), traceback.toString());
        }
        boolean isExpression = snippet.subKind() == Snippet.SubKind.TEMP_VAR_EXPRESSION_SUBKIND
            || snippet.kind() == Snippet.Kind.EXPRESSION && snippet.subKind() != Snippet.SubKind.ASSIGNMENT_SUBKIND;
        return isExpression ? event.value() : null;
    }

    int readNumber() throws IOException {
        int number = 0;
        for (int digit; (digit = requests.read()) != '\n'; number = 10 * number + digit - '0') {
            if (digit < 0) Runtime.getRuntime().halt(0);
        }
        return number;
    }

    String readText() throws IOException {
        return new String(requests.readNBytes(readNumber()), UTF_8);
    }

    static String cut(String text) {
        return text.substring(0, Math.min(text.length(), MAX_ERROR_TEXT));
    }

    /** Gives JSON that is all ASCII, so that it can be split anywhere. */
    static String quoted(String text) {
        StringBuilder json = new StringBuilder("\"");
        for (char c : text.toCharArray()) {
            if (c >= ' ' && c <= '~' && c != '"' && c != '\\') json.append(c);
            else json.append("\\u").append(Integer.toHexString(0x10000 | c), 1, 5);
        }
        return json.append('"').toString();
    }

    void frame(OutputStream to, char kind, String payload) throws IOException {
        to.write((marker + kind + payload + "\n").getBytes(UTF_8));
    }

    void mark(char kind) throws IOException {
        System.out.flush();
        frame(err, kind, "");
        frame(out, kind, "");
    }

    void send(char kind, String message) throws IOException {
        System.out.flush();
        for (int at = 0; at < message.length(); at += PIECE) {
            frame(out, at == 0 ? '<' : '+', message.substring(at, Math.min(at + PIECE, message.length())));
        }
        frame(out, kind, "");
    }
}
