// Package daemon is what E2B's clients talk to: it runs commands and handles
// files, over Connect's JSON protocol. It runs inside the wall, and nothing
// outside trusts it. Only the host can reach it, and checks who may.
package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// threads is how many the daemon makes before a workload can use up the process limit.
const threads = 12

type daemon struct {
	control.DaemonSettings
	// isRoot says that the daemon can act as any user.
	isRoot    bool
	null      int // a descriptor of /dev/null, opened once as each open is recorded
	processes *processes
	watchers  polledWatchers

	mu   sync.Mutex
	vars map[string]string // from /init
}

// Main is the daemon's program, which is also the sandbox's sudo.
// It must be called on the main thread, whose capabilities an exec passes on.
func Main() {
	if IsSudo() {
		sudoMain()
	}
	if os.Getppid() != 1 {
		fmt.Fprintln(os.Stderr, "this is a helper that only Glassroom can start")
		os.Exit(1)
	}
	_, _ = unix.Write(control.DaemonFD, []byte(run().Error())) // the guest init notices either way
	os.Exit(1)
}

// run returns only on failure.
func run() error {
	score, _ := child.OpenOOMScore() // without it, the kernel goes by size alone
	// The workload may have the same user id, and must not take our connections through /proc.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	if err := keepDescriptors(); err != nil {
		return err
	}
	// Catching, unlike ignoring, is not inherited.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT, unix.SIGPIPE)
	child.ReserveThreads(threads)
	d := &daemon{isRoot: os.Geteuid() == 0, processes: newProcesses(score)}
	if err := json.NewDecoder(os.Stdin).Decode(&d.DaemonSettings); err != nil {
		return fmt.Errorf("reading its settings: %w", err)
	}
	if err := d.prepareHome(); err != nil {
		return err
	}
	var err error
	if d.null, err = unix.Open(os.DevNull, unix.O_RDONLY|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	door, err := openDoor(control.DaemonFD)
	if err != nil {
		return err
	}
	for port, handler := range map[int]http.Handler{control.DaemonPort: d.routes(), control.InterpreterPort: d.interpreter()} {
		server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
		go server.Serve(door.listen(port)) //nolint:errcheck // its listener never fails
	}
	return door.admit()
}

// keepDescriptors keeps all but the standard three from the programs that this
// process starts. Among them is a pipe that one of gVisor's packages opens as it loads.
func keepDescriptors() error { return unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) }

func (d *daemon) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	mux.HandleFunc("POST /init", d.initialise)
	mux.Handle("POST "+control.LimitPath, &d.processes.limits)
	mux.Handle("GET /metrics", plainErrors(metrics))
	mux.Handle("GET /files", plainErrors(d.download))
	mux.Handle("POST /files", plainErrors(d.upload))
	for name, handler := range map[string]http.Handler{
		"Start": serverStream(d.start), "Connect": serverStream(d.connect), "List": unary(d.list), "Update": unary(d.update),
		"SendInput": unary(d.sendInput), "StreamInput": clientStream(d.streamInput), "CloseStdin": unary(d.closeStdin),
		"SendSignal": unary(d.sendSignal),
	} {
		mux.Handle("POST /process.Process/"+name, handler)
	}
	for name, handler := range map[string]http.Handler{
		"Stat": unary(d.stat), "MakeDir": unary(d.makeDir), "Move": unary(d.move), "ListDir": unary(d.listDir), "Remove": unary(d.remove),
		"WatchDir": serverStream(d.watchDir), "CreateWatcher": unary(d.createWatcher),
		"GetWatcherEvents": unary(d.getWatcherEvents), "RemoveWatcher": unary(d.removeWatcher),
	} {
		mux.Handle("POST /filesystem.Filesystem/"+name, handler)
	}
	// Not 404, which a client takes for a missing file or process.
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		writeFailure(w, fail(unimplemented, "the sandbox's daemon has no %s %s", r.Method, r.URL.Path))
	})
	return mux
}

// initialise adds to the variables of every later command.
func (d *daemon) initialise(w http.ResponseWriter, r *http.Request) {
	var body struct {
		EnvVars map[string]string `json:"envVars"`
	}
	err := json.NewDecoder(r.Body).Decode(&body)
	if err = errors.Join(err, checkVariables(body.EnvVars)); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.vars = merged(d.vars, body.EnvVars)
	w.WriteHeader(http.StatusNoContent)
}

// environment is the variables of a command that who runs, with its own on top.
func (d *daemon) environment(who *account, own map[string]string) []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	vars := merged(variablesOf(d.Env), who.login(), d.vars, own)
	vars[control.KeptPath] = vars["PATH"]
	return slices.Sorted(pairsOf(vars))
}
