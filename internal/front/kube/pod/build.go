package pod

import (
	"context"
	"errors"
	"io"
	"net"
	"path/filepath"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/build"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/runner"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
)

// serveBuild takes the place of a launch. The pod ends with the build, and the build with its front or its pod.
func (s *sandbox) serveBuild(stream net.Conn, order wire.Build) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.claimed {
		_ = wire.Write(stream, wire.Reply{Failure: errClaimed.Error()}) // the front may have left
		return
	}
	s.claimed = true
	defer s.finish()
	if s.warm != nil {
		s.warm.End(runner.ReasonUnused)
	}
	ctx, cancel := context.WithCancel(s.life)
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, stream) // a broken connection is an ended one
		cancel()
	}()
	var writing sync.Mutex
	send := func(reply wire.Reply) {
		writing.Lock()
		defer writing.Unlock()
		_ = wire.Write(stream, reply) // after a failure, the read above fails too
	}
	image, err := build.Image(ctx, build.Config{
		Config: s.config.Config, Owner: order.Owner, Images: s.config.Store.Dir(), Uploads: filepath.Join(s.config.Dir, wire.UploadsFolder),
		Registries: order.Registries, Repository: order.Repository, Log: func(e templates.LogEntry) { send(wire.Reply{Log: &e}) },
	}, order.Recipe)
	reply := wire.Reply{Image: image}
	if failure, ok := errors.AsType[*templates.Failure](err); ok {
		reply.BuildFailure = failure
	} else if err != nil {
		reply.Failure = err.Error()
	}
	send(reply)
}
