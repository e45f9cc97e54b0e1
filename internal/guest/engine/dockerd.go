package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/wire/docker"
)

const (
	// startTime is how long an engine must have run for its end not to count as a failure to start.
	startTime = 10 * time.Second
	// refusalTime is how long clients are told of such a failure before it is tried again.
	refusalTime = 3 * time.Second
	// stopTime is more than dockerd takes to stop its containers.
	stopTime = 20 * time.Second
)

// supervise runs dockerd until SIGTERM, and again for the next client if it ends. The memory limit may kill it, for one.
func supervise(settings *docker.Settings) error {
	unix.CloseOnExec(docker.ListenerFD)
	unix.CloseOnExec(docker.AliveFD)
	listener := os.NewFile(docker.ListenerFD, docker.Socket)
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, func() { _ = listener.SetReadDeadline(time.Now()) }) // which ends the wait for a client
	unprepared := prepare(settings)
	for {
		started, err := time.Now(), unprepared
		if err == nil {
			err = runDockerd(ctx, listener)
		}
		if ctx.Err() != nil {
			return nil
		}
		if err != nil && time.Since(started) < startTime {
			refuse(listener, err)
		}
		if err := docker.AwaitClient(listener); err != nil && ctx.Err() == nil {
			return err
		}
	}
}

func runDockerd(ctx context.Context, listener *os.File) error {
	log, err := os.Create(docker.Log)
	if err != nil {
		return err
	}
	defer log.Close()
	// One that was killed has left these, and its id may be another's by now.
	_, _ = os.Remove(pidFile), os.Remove(execRoot+"/containerd/containerd.pid")
	cmd := exec.CommandContext(ctx, docker.Starter)
	cmd.Args, cmd.Env, cmd.SysProcAttr = []string{dockerdRole}, environment(), &unix.SysProcAttr{Setpgid: true}
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = log, log, []*os.File{listener}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(unix.SIGTERM) }, stopTime
	if err := cmd.Start(); err != nil {
		return err
	}
	err = cmd.Wait()
	_ = unix.Kill(-cmd.Process.Pid, unix.SIGKILL) // its proxies would keep their ports
	_ = unix.SetNonblock(docker.ListenerFD, true) // passing it on undid that
	if err != nil {
		printed, _ := os.ReadFile(docker.Log)
		printed = bytes.TrimSpace(printed)
		return fmt.Errorf("dockerd: %w: %.500s (see %s)", err, printed[bytes.LastIndexByte(printed, '\n')+1:], docker.Log)
	}
	return nil
}

const (
	pidFile  = docker.Run + "/docker.pid"
	execRoot = docker.Run + "/docker"
)

func environment() []string {
	return []string{
		"PATH=" + programs + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME=" + docker.Config,
		"HTTP_PROXY=http://" + proxy, "HTTPS_PROXY=http://" + proxy, "SSL_CERT_FILE=" + docker.Trust + bundleName,
	}
}

// becomeDockerd passes on the socket as systemd would, which takes the process's own id.
func becomeDockerd(settings *docker.Settings) error {
	args := []string{
		"dockerd", "--host=fd://", "--log-level=warn", "--data-root=" + docker.Storage, "--exec-root=" + execRoot, "--pidfile=" + pidFile,
		"--storage-driver=overlay2",
		// gVisor lacks the matches that Docker's rules need. See masquerade.
		"--iptables=false", "--ip6tables=false",
	}
	return unix.Exec(settings.Programs["dockerd"], args, append(os.Environ(), "LISTEN_FDS=1", "LISTEN_PID="+strconv.Itoa(os.Getpid())))
}

// refuse answers as Docker's API does, so that every client shows the cause.
func refuse(socket *os.File, cause error) {
	listener, err := net.FileListener(socket)
	if err != nil {
		return
	}
	server := &http.Server{ReadHeaderTimeout: refusalTime, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusInternalServerError)
		_ = json.NewEncoder(w).Encode(struct {
			Message string `json:"message"`
		}{"the sandbox's Docker engine did not start: " + cause.Error()})
	})}
	defer time.AfterFunc(refusalTime, func() { server.Close() }).Stop()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		time.Sleep(refusalTime)
	}
}
