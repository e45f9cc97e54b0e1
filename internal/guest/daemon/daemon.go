// Package daemon is what E2B's clients talk to: it runs commands and handles
// files, over the Connect protocol. It runs inside the wall, and nothing
// outside trusts it. Only the host can reach it, and checks who may.
package daemon

import (
	"encoding/json"
	"fmt"
	"math"
	"net/http"
	"os"
	"sync"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/guest/child"
	"github.com/glassroom-sandbox/glassroom/internal/guest/interpreter"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
)

// threads is how many the daemon makes before a workload can use up the process limit.
const threads = 12

type daemon struct {
	control.DaemonSettings
	// isRoot says that the daemon can act as any user.
	isRoot   bool
	children *child.Table
	limits   reachedLimits
	code     *interpreter.Server

	mu        sync.Mutex
	defaults  defaults
	processes []*process
	watchers  map[string]*polled // by id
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
	children, err := child.NewTable()
	if err != nil {
		return err
	}
	// The workload may have the same user id, and must not take our connections through /proc.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return err
	}
	if err := keepDescriptors(); err != nil {
		return err
	}
	child.IgnoreSignals(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT, unix.SIGPIPE)
	child.ReserveThreads(threads)
	d := &daemon{isRoot: os.Geteuid() == 0, children: children, watchers: map[string]*polled{}}
	if err := json.NewDecoder(os.Stdin).Decode(&d.DaemonSettings); err != nil {
		return fmt.Errorf("reading its settings: %w", err)
	}
	if err := d.prepareHome(); err != nil {
		return err
	}
	d.prepareFolders()
	d.code = interpreter.New(interpreter.Config{
		Start: d.startDriver, Dir: d.Home, Timeout: d.CommandTime, TypeScript: control.TypeScriptPath,
		Env: func() map[string]string { return d.currentDefaults().Vars },
	})
	return serveConnections(map[int]http.Handler{control.DaemonPort: d.routes(), control.InterpreterPort: d.code})
}

// keepDescriptors keeps all but the standard three from the programs that this
// process starts. Among them is a pipe that one of gVisor's packages opens as it loads.
func keepDescriptors() error { return unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC) }

func (d *daemon) routes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	mux.Handle("POST /init", plainRoute(d.initialise))
	mux.Handle("POST "+control.LimitPath, plainRoute(d.limits.post))
	mux.Handle("GET /metrics", plainRoute(metrics))
	mux.Handle("GET /files", plainRoute(d.download))
	mux.Handle("POST /files", plainRoute(d.upload))
	for name, handler := range map[string]http.Handler{
		"Start": serverStream(d.start), "Connect": serverStream(d.attach), "List": unary(d.list), "Update": unary(d.update),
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
		err := fail(connect.CodeUnimplemented, "the sandbox's daemon has no %s %s", r.Method, r.URL.Path)
		_ = connect.NewErrorWriter().Write(w, r, err) // the client may have gone
	})
	return mux
}

// metrics tells the host what it cannot measure: how much of the root has been written.
func metrics(w http.ResponseWriter, _ *http.Request) error {
	var root unix.Statfs_t
	if err := unix.Statfs("/", &root); err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, map[string]uint64{"disk_used": (root.Blocks - root.Bfree) * uint64(root.Bsize)})
	return nil
}
