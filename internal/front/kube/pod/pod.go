// Package pod is the supervisor's side of a Kubernetes pod: it runs one sandbox or one build
// for the fronts, and ends when that does. It runs outside the sandbox, and never
// talks to the cluster's API.
package pod

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/net/netutil"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
)

const (
	maxConnections = 256
	// linger lets the fronts learn from the pod itself that its sandbox has stopped.
	linger = 500 * time.Millisecond
)

// Config is what a pod needs.
type Config struct {
	runner.Config
	// SetupDir, Dir and VolumesDir are where wire.SetupDir, wire.PodDir and wire.VolumesDir are.
	SetupDir, Dir, VolumesDir string
	// Listen opens wire.Port, which tells the kubelet that the pod is ready. Serve leaves it open.
	Listen func() (net.Listener, error)
}

// Serve returns when the sandbox has ended or paused. If ctx ends first, the
// sandbox does whichever its client chose for the timeout.
func Serve(ctx context.Context, config Config) error {
	s := &sandbox{config: config}
	data, err := os.ReadFile(filepath.Join(config.SetupDir, wire.SetupFile))
	if err != nil {
		return fmt.Errorf("%w; this command is for the pods that glassroom-kube makes", err)
	}
	if json.Unmarshal(data, &s.setup) != nil || s.setup.V != wire.Version || len(s.setup.Key) != ed25519.PrivateKeySize {
		return errors.New("the front is of another version than this image; build the image again")
	}
	if err := snapshot.SetKey(config.Store, s.setup.SnapshotKey); err != nil {
		return err
	}
	ctx, s.finish = context.WithCancel(ctx)
	s.life = ctx
	defer s.finish()
	if s.setup.Warm {
		if s.warm, err = s.start(ctx, s.config.Policy, s.setup.Template, runner.Origin{}); err != nil {
			return err
		}
		s.warm.WarmUp(ctx)
	}
	listener, err := config.Listen()
	if err == nil {
		go s.accept(netutil.LimitListener(listener, maxConnections))
		<-ctx.Done()
	}
	err = errors.Join(err, s.stop())
	time.Sleep(linger)
	return err
}

func (s *sandbox) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			s.config.Notice(err.Error())
			time.Sleep(time.Second)
		default:
			go s.serveFront(conn)
		}
	}
}

func (s *sandbox) serveFront(conn net.Conn) {
	session, err := wire.Server(context.Background(), conn, s.setup.Key, s.setup.Front)
	if err != nil {
		return // the kubelet's probe, or a stranger
	}
	defer session.Close()
	for {
		stream, err := session.Accept()
		if err != nil {
			return
		}
		go s.serveStream(stream)
	}
}

// serveStream answers one request. It goes on if its front dies, so that no change is left half done.
func (s *sandbox) serveStream(stream net.Conn) {
	defer stream.Close()
	req, err := wire.Read[wire.Request](stream)
	if err != nil {
		return
	}
	ctx, r := context.Background(), s.run.Load()
	var reply wire.Reply
	switch {
	case req.Op == wire.OpBuild && req.Build != nil:
		s.serveBuild(stream, *req.Build)
		return
	case req.Op == wire.OpSamples && r != nil:
		reply.Samples = r.Samples(ctx)
	case req.Op == wire.OpLogs && r != nil:
		reply.Logs, err = s.config.ReadLog(ctx, []string{r.ID()}, req.Logs)
	default:
		reply, err = s.change(ctx, req)
	}
	var port net.Conn
	if req.Op == wire.OpDial && err == nil {
		port, err = s.run.Load().DialPort(ctx, req.Port)
		reply.Over = s.run.Load().Ended()
	}
	if refused, ok := errors.AsType[*refusal.Error](err); ok {
		reply.Refusal = refused
	} else if err != nil {
		reply.Failure = err.Error()
	}
	_ = wire.Write(stream, reply) // after a failure, the reads of join fail too
	if port != nil {
		join(stream, port)
	}
}

// join copies between a front and a port. The front's end of input means that its client has left.
func join(stream, port net.Conn) {
	go func() {
		_, _ = io.Copy(stream, port) // a broken connection is an ended one
		stream.Close()
	}()
	_, _ = io.Copy(port, stream)
	port.Close()
	_ = stream.SetWriteDeadline(time.Now())
	_, _ = io.Copy(io.Discard, stream) // unread data would block the front's writes
}
