package supervisor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"path"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/glassroom-sandbox/glassroom/internal/base/environ"
	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/helper"
	"github.com/glassroom-sandbox/glassroom/internal/image/identity"
	"github.com/glassroom-sandbox/glassroom/internal/isolation/kinds"
	"github.com/glassroom-sandbox/glassroom/internal/wire/control"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// The ports of Dial on which a sandbox with Config.Daemon speaks HTTP.
const (
	DaemonPort      = control.DaemonPort
	InterpreterPort = control.InterpreterPort
)

type daemonPart struct {
	homeFiles map[string]string // by path, for a home that the host cannot write
	given     []string          // see control.DaemonSettings
}

// CheckDaemon says why a policy cannot be enforced in a sandbox with Config.Daemon.
// The error matches errors.ErrUnsupported.
func CheckDaemon(p *policy.Policy) error {
	switch {
	case !kinds.OwnKernel(p.Isolation):
		return fmt.Errorf("%w: isolation %s cannot run the E2B daemon; use gvisor or microvm", errors.ErrUnsupported, p.Isolation)
	case p.Cache:
		return fmt.Errorf("%w: a sandbox with the E2B daemon cannot have a cache; remove the key", errors.ErrUnsupported)
	case p.Guard.ScrubOutput:
		return fmt.Errorf("%w: guard.scrub_output cannot be enforced for the E2B daemon; set it to false", errors.ErrUnsupported)
	}
	return nil
}

func (s *Sandbox) checkDaemon() error {
	if !s.config.Daemon {
		return nil
	}
	return CheckDaemon(s.policy)
}

// hasUsers reports whether the daemon is root, and so can be any user.
func hasUsers(p *policy.Policy) bool {
	return p.User == policy.UserRoot && p.Filesystem.Root == policy.RootEphemeral
}

// sudoScript takes the place of an image's own sudo, which would not know the user.
const sudoScript = "#!/bin/sh\nexec " + control.SudoPath + ` "$@"` + "\n"

// planDaemon gives the root the accounts and folders that E2B's clients expect.
func (s *Sandbox) planDaemon() error {
	if !s.config.Daemon {
		return nil
	}
	s.daemon.homeFiles = map[string]string{}
	s.spec.Daemon, s.spec.AsRoot = true, hasUsers(s.policy)
	plan := &s.spec.Root
	plan.Home = identity.ServedHome
	plan.Env = append(plan.Env, "HOME="+plan.Home, "USER="+identity.ServedUser, "LOGNAME="+identity.ServedUser)
	plan.Files = append(plan.Files, rootfs.File{Path: plan.Home, Mode: fs.ModeDir | 0o755})
	if plan.Base != "" {
		plan.Files = append(plan.Files, rootfs.File{Path: control.ProfilePath, Data: []byte(control.Profile)})
	}
	if err := s.planStock(); err != nil || !s.spec.AsRoot {
		return err
	}
	sudo, err := helper.Daemon.Path(s.cacheState())
	if err != nil {
		return err
	}
	plan.Binds = append(plan.Binds, rootfs.Bind{Source: sudo, Target: control.SudoPath, Personal: true})
	if found, err := rootfs.NewView(plan, nil).Resolve("/usr/bin/sudo"); err == nil && isPlainFile(found.Host) {
		plan.Files = append(plan.Files, rootfs.File{Path: found.Path, Data: []byte(sudoScript), Mode: 0o755})
	}
	// The user must be able to reach the toolchains of a caller who is root.
	if !slices.ContainsFunc(plan.Binds, func(bind rootfs.Bind) bool { return subpath.Within(bind.Target, "/root") }) {
		plan.Files = append(plan.Files, rootfs.File{Path: "/root", Mode: fs.ModeDir | 0o700})
	}
	search := path.Dir(control.SudoPath) + ":" + environ.Get(plan.Env, "PATH")
	plan.Env = append(plan.Env, "HOME=/root", "USER=root", "LOGNAME=root", "PATH="+search)
	return nil
}

// keepsOwnHome reports whether the home folder lies in the sandbox's kernel,
// where a snapshot saves it, and is no share.
func (s *Sandbox) keepsOwnHome() bool {
	return s.config.Daemon && s.policy.Home == "" && s.shareAt(s.spec.Root.Home) < 0
}

// daemonStartTimeout bounds the daemon's start, which takes well under a second.
const daemonStartTimeout = time.Minute

func (s *Sandbox) startDaemon() error {
	if !s.config.Daemon || s.Resumed() {
		return nil
	}
	settings, err := json.Marshal(control.DaemonSettings{
		Env: latest(s.spec.Root.Env), User: identity.ServedUser, Home: s.spec.Root.Home, OwnHome: s.keepsOwnHome(),
		HomeFiles: s.daemon.homeFiles, CommandTime: s.policy.Limits.CommandTime.Std(),
		Given: s.daemon.given, Temporary: s.temporaryFolders(), ImageIDs: s.spec.Root.Exceptions.User,
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(s.alive, daemonStartTimeout)
	defer cancel()
	stream, err := s.openRequest(ctx, &control.Request{Op: control.OpDaemon, Settings: settings})
	if err != nil {
		return fmt.Errorf("starting the sandbox's daemon: %w", err)
	}
	return stream.Close()
}

// openRequest makes a request of the guest init, and returns its stream.
func (s *Sandbox) openRequest(ctx context.Context, request *control.Request) (*yamux.Stream, error) {
	type opened struct {
		stream *yamux.Stream
		err    error
	}
	// A guest init that has stopped reading blocks even the opening of a stream.
	answered := make(chan opened)
	go func() {
		stream, err := s.session.OpenStream()
		if err == nil {
			stop := context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })
			if _, err = control.Ask(stream, request); !stop() {
				err = ctx.Err()
			}
			if err != nil {
				stream.Close()
			}
		}
		select {
		case answered <- opened{stream, err}:
		case <-ctx.Done():
			if err == nil {
				stream.Close()
			}
		}
	}()
	select {
	case answer := <-answered:
		return answer.stream, answer.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Dial connects to a port on the sandbox's loopback or, with Config.Daemon, to
// DaemonPort or InterpreterPort. ctx bounds only the connecting. Whatever
// answers is untrusted.
func (s *Sandbox) Dial(ctx context.Context, port int) (net.Conn, error) {
	if port < 1 || port > 65535 {
		return nil, errors.New("a port is a number from 1 to 65535")
	}
	if s.isWasm() {
		return nil, errclass.Unsupported("a wasm sandbox has no network, and so no port to dial; use `isolation: gvisor`")
	}
	if s.alive.Err() != nil {
		return nil, s.ending()
	}
	request := &control.Request{Op: control.OpDial, Port: port, Remote: s.image.isService}
	conn := &innerConn{}
	if s.config.Daemon && control.IsDaemonPort(port) {
		request.Op, conn.meter = control.OpDialDaemon, &meter{s, io.Discard}
	}
	var err error
	if conn.Stream, err = s.openRequest(ctx, request); err == nil {
		return conn, nil
	}
	if refusal, ok := errors.AsType[*control.Refusal](err); ok && refusal.Status == control.StatusNotFound && conn.meter != nil {
		s.Kill("its daemon has ended")
	}
	if s.alive.Err() != nil {
		return nil, s.ending()
	}
	return nil, fmt.Errorf("connecting to port %d of the sandbox: %w", port, err)
}

// innerConn is a connection into the sandbox.
type innerConn struct {
	*yamux.Stream
	// meter, if set, counts what the daemon sends against limits.output.
	meter *meter
	// forFiles says that the request under way is about files, which are not output.
	forFiles atomic.Bool
	// unanswered says that a request has begun, and nothing of its answer has come.
	unanswered atomic.Bool
	closed     atomic.Bool
}

func (c *innerConn) Write(p []byte) (int, error) {
	if c.meter != nil {
		opens := func(start string) bool { return bytes.HasPrefix(p, []byte(start)) }
		if opens("GET /") || opens("POST /") {
			// A piece of a request's body may look like a request, and must not stop the meter.
			inBody := c.unanswered.Swap(true)
			c.forFiles.Store(!inBody && slices.ContainsFunc([]string{"GET /files", "POST /filesystem.Filesystem/"}, opens))
		}
	}
	return c.Stream.Write(p)
}

func (c *innerConn) Read(p []byte) (int, error) {
	n, err := c.Stream.Read(p)
	if c.closed.Load() {
		return 0, net.ErrClosed
	}
	c.unanswered.Store(false)
	if c.meter != nil && !c.forFiles.Load() {
		_, _ = c.meter.Write(p[:n]) // it discards
		if s := c.meter.sandbox; s.policy.Limits.Output > 0 && s.output.Load() > int64(s.policy.Limits.Output) {
			return 0, s.ending()
		}
	}
	return n, err
}

// CloseWrite ends the input of the other side, which may still answer.
func (c *innerConn) CloseWrite() error { return c.Stream.Close() }

// Close also ends a Read, which closing a multiplexed stream does not.
func (c *innerConn) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	_ = c.SetDeadline(time.Now()) // it never fails
	go func() {
		c.Stream.Close()
		// Unread data would keep the stream's window shut, and block its sender for ever.
		_ = c.SetReadDeadline(time.Now().Add(time.Minute))
		_, _ = io.CopyN(io.Discard, c.Stream, 16<<20)
	}()
	return nil
}
