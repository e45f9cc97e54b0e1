// Package pod is the supervisor's side of a Kubernetes pod: it runs one sandbox
// for the fronts, and ends when that does. It runs outside the sandbox, and never
// talks to the cluster's API.
package pod

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/fleet"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
	"github.com/glassroom-sandbox/glassroom/internal/store/snapshot"
)

const (
	maxConnections = 256
	// linger lets the fronts hear from the pod itself that its sandbox is over.
	linger = 500 * time.Millisecond
)

// pod answers the fronts.
type pod struct {
	config fleet.Config
	setup  wire.Setup
	solo   *fleet.Solo
	// failed is closed if the launch fails.
	failed chan struct{}

	mu       sync.Mutex
	claimed  bool
	sandbox  *fleet.Sandbox // nil until it is launched
	revision int64
}

// Serve returns when the sandbox has ended or paused. If ctx ends first, the
// sandbox does whichever its client chose for the timeout.
func Serve(ctx context.Context, config fleet.Config) error {
	p := &pod{config: config, failed: make(chan struct{})}
	data, err := os.ReadFile(filepath.Join(wire.SetupDir, wire.SetupFile))
	if err != nil {
		return fmt.Errorf("%w; this command is for the pods that glassroom-kube makes", err)
	}
	if json.Unmarshal(data, &p.setup) != nil || p.setup.V != wire.Version || len(p.setup.Key) != ed25519.PrivateKeySize {
		return errors.New("the front is of another version than this image; build the image again")
	}
	if err := snapshot.SetKey(config.Store, p.setup.SnapshotKey); err != nil {
		return err
	}
	if p.solo, err = fleet.OpenSolo(config, p.setup.Template, filepath.Join(wire.BerthDir, wire.PausedFolder)); err != nil {
		return err
	}
	err = errors.Join(p.serve(ctx), p.solo.Close())
	time.Sleep(linger)
	return err
}

func (p *pod) serve(ctx context.Context) error {
	if p.setup.Warm {
		if err := p.solo.Warm(ctx); err != nil {
			return err
		}
	}
	// The open port tells the kubelet that the pod is ready. It closes with the process.
	listener, err := net.Listen("tcp", ":"+strconv.Itoa(wire.Port))
	if err != nil {
		return err
	}
	go p.accept(netutil.LimitListener(listener, maxConnections))
	select {
	case <-ctx.Done():
	case <-p.solo.Done():
	case <-p.failed:
	}
	return nil
}

func (p *pod) accept(listener net.Listener) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			p.config.Notice(err.Error())
			time.Sleep(time.Second)
			continue
		}
		go func() {
			session, err := wire.Server(context.Background(), conn, p.setup.Key, p.setup.Front)
			if err != nil {
				return // the kubelet's probe, or a stranger
			}
			defer session.Close()
			for {
				stream, err := session.Accept()
				if err != nil {
					return
				}
				go p.answer(stream)
			}
		}()
	}
}
