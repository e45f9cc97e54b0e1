package glassroom_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// scratch returns the config of a sandbox with this host's tools, no network and no
// project, and a function that removes its state folder. Real programs pass os.Environ().
func scratch() (glassroom.Config, func()) {
	dir, err := os.MkdirTemp("", "glassroom")
	check(err)
	config := glassroom.Config{
		Policy:   policy.Default(policy.Standard),
		StateDir: filepath.Join(dir, "state"),
		Environ:  []string{"PATH=/usr/bin:/bin", "HOME=" + filepath.Join(dir, "home")},
	}
	return config, func() { os.RemoveAll(dir) }
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// shell is a command that runs a script, and prints to this program's output.
func shell(script string) *glassroom.Command {
	return &glassroom.Command{Args: []string{"sh", "-c", script}, Stdout: os.Stdout}
}

func Example() {
	state, _ := os.MkdirTemp("", "runs")
	defer os.RemoveAll(state)

	result, err := glassroom.Run(context.Background(), glassroom.Config{
		Policy:   policy.Default(policy.Strict),
		StateDir: state,
		Environ:  os.Environ(),
		Main:     &glassroom.Command{Args: []string{"sh", "-c", "hostname; exit 3"}, Stdout: os.Stdout},
	})
	fmt.Println(result.Status, err)
	// Output:
	// glassroom
	// 3 <nil>
}

// A run's changes stay out of the project until they are applied.
func ExampleState_Apply() {
	config, remove := scratch()
	defer remove()
	project := filepath.Join(filepath.Dir(config.StateDir), "project")
	check(os.Mkdir(project, 0o755))
	config.Policy.Workspace.Path = project
	config.Main = shell("echo hello > greeting")
	result, err := glassroom.Run(context.Background(), config)
	check(err)

	state := glassroom.State{Dir: config.StateDir}
	check(state.Diff(os.Stdout, result.ID, glassroom.DiffOptions{}))
	_, err = state.Apply(result.ID, glassroom.ApplyOptions{})
	check(err)
	text, _ := os.ReadFile(filepath.Join(project, "greeting"))
	fmt.Printf("the project has %q\n", text)

	undone, err := state.Undo(result.ID, false)
	fmt.Println("undone:", undone.Restored, err)
	// Output:
	// diff --git a/greeting b/greeting
	// new file mode 100644
	// index 0000000000000000000000000000000000000000..ce013625030ba8dba906f756967f9e9ca394464a
	// --- /dev/null
	// +++ b/greeting
	// @@ -0,0 +1 @@
	// +hello
	// the project has "hello\n"
	// undone: 1 <nil>
}

// Events shows what a sandbox does while it runs.
func ExampleState_Events() {
	config, remove := scratch()
	defer remove()
	config.Main = shell("touch /etc/planted; sleep 600")
	sandbox, err := glassroom.Start(context.Background(), config)
	check(err)
	defer sandbox.Close()

	state := glassroom.State{Dir: config.StateDir}
	for event, err := range state.Events(context.Background(), sandbox.ID(), true) {
		check(err)
		if event.Verdict == audit.Blocked && event.Target == "/etc/planted" {
			fmt.Println("blocked:", event.Target)
			sandbox.Kill("it tried to write to /etc")
		}
	}
	result, _ := sandbox.Wait()
	fmt.Println(result.Status, result.Reason)
	// Output:
	// blocked: /etc/planted
	// 137 it tried to write to /etc
}

// The program decides about each request that the policy marks with approve.
func ExampleState_Answer() {
	mail := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer mail.Close()
	port := mail.Listener.Addr().(*net.TCPAddr).Port

	ctx := context.Background()
	config, remove := scratch()
	defer remove()
	config.Policy.Network.Hosts = map[string]string{"mail.test": "127.0.0.1"}
	config.Policy.Network.Allow = []policy.HostRule{{
		Host: "mail.test", Port: uint16(port), Private: true,
		Requests: []policy.RequestRule{{Path: "/send", Approve: true}},
	}}
	config.Main = shell(fmt.Sprintf(`for to in friend stranger; do
		curl -s -o /dev/null -w "$to: %%{http_code}\n" -d to=$to http://mail.test:%d/send
	done`, port))
	sandbox, err := glassroom.Start(ctx, config)
	check(err)
	defer sandbox.Close()

	state := glassroom.State{Dir: config.StateDir}
	for event, err := range state.Events(ctx, sandbox.ID(), true) {
		check(err)
		if event.Kind == audit.Approval && event.Op == "held" {
			request, err := state.Approval(ctx, event.ID)
			check(err)
			check(state.Answer(ctx, request.ID, glassroom.Answer{Approve: string(request.Body) == "to=friend"}))
		}
	}
	// Output:
	// friend: 200
	// stranger: 403
}

func ExampleSandbox_Dial() {
	config, remove := scratch()
	defer remove()
	config.Main = &glassroom.Command{Args: []string{"python3", "-c", `
import socket
server = socket.create_server(("127.0.0.1", 8000))
while True:
    server.accept()[0].sendall(b"hello from inside\n")
`}}
	sandbox, err := glassroom.Start(context.Background(), config)
	check(err)
	defer sandbox.Close()

	conn, err := sandbox.Dial(context.Background(), 8000)
	for err != nil && sandbox.Err() == nil { // it does not listen yet
		time.Sleep(50 * time.Millisecond)
		conn, err = sandbox.Dial(context.Background(), 8000)
	}
	check(err)
	defer conn.Close()
	_, err = io.Copy(os.Stdout, conn)
	check(err)
	// Output: hello from inside
}

// Any number of sandboxes can go on from one snapshot.
func ExampleSandbox_Snapshot() {
	ctx := context.Background()
	config, remove := scratch()
	defer remove()
	config.Daemon = true
	config.Policy.Filesystem.Root = policy.RootEphemeral
	config.Policy.Workspace.Mode = policy.WorkspaceNone
	run := func(sandbox *glassroom.Sandbox, script string) {
		process, err := sandbox.Exec(ctx, *shell(script))
		check(err)
		_, err = process.Wait()
		check(err)
	}

	first, err := glassroom.Start(ctx, config)
	check(err)
	defer first.Close()
	run(first, "echo before > /tmp/note")
	config.Restore = filepath.Join(config.StateDir, "saved")
	check(first.Snapshot(ctx, config.Restore, glassroom.SnapshotOptions{}))
	run(first, "echo after > /tmp/note")

	second, err := glassroom.Start(ctx, config)
	check(err)
	defer second.Close()
	run(second, "cat /tmp/note")
	fmt.Println("with its processes:", second.Resumed())
	// Output:
	// before
	// with its processes: true
}

// Start expands presets by itself. ExpandPresets shows what they allow.
func ExampleExpandPresets() {
	config, remove := scratch()
	defer remove()
	config.Policy.Use = []string{"pip"}
	expanded, err := glassroom.ExpandPresets(context.Background(), config)
	check(err)
	fmt.Println(len(expanded.Use), len(expanded.Network.Allow) > 0)
	// Output: 0 true
}

func Example_errors() {
	ctx := context.Background()
	config, remove := scratch()
	defer remove()
	config.Policy.Commands.Deny = []string{"uname"}
	sandbox, err := glassroom.Start(ctx, config)
	check(err)
	defer sandbox.Close()

	_, err = sandbox.Exec(ctx, glassroom.Command{Args: strings.Fields("uname -a")})
	fmt.Println("denied:", errors.Is(err, glassroom.ErrDenied), glassroom.StatusOf(err))
	err = sandbox.Snapshot(ctx, filepath.Join(config.StateDir, "saved"), glassroom.SnapshotOptions{})
	fmt.Println("unsupported:", errors.Is(err, glassroom.ErrUnsupported))
	// Output:
	// denied: true 126
	// unsupported: true
}
