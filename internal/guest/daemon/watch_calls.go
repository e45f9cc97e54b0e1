package daemon

import (
	"cmp"
	"context"
	"crypto/rand"

	"connectrpc.com/connect"

	pb "github.com/glassroom-sandbox/glassroom/internal/guest/daemon/daemonpb"
)

func (d *daemon) watch(ctx context.Context, request *pb.WatchRequest) (w *watcher, err error) {
	if _, request.Path, err = d.locate(ctx, request.Path); err != nil {
		return nil, err
	}
	return newWatcher(request)
}

func (d *daemon) watchDir(ctx context.Context, request *pb.WatchRequest, out *connect.ServerStream[pb.WatchEvent]) error {
	w, err := d.watch(ctx, request)
	if err != nil {
		return err
	}
	defer w.close()
	events, failed := make(chan *pb.WatchEvent, 64), make(chan error, 1)
	go func() {
		defer close(events)
		failed <- w.run(func(c *pb.Change) {
			select {
			case events <- &pb.WatchEvent{Filesystem: c}:
			case <-ctx.Done():
			}
		})
	}()
	if err := relay(ctx, out, &pb.WatchEvent{Start: &empty{}}, events, &pb.WatchEvent{Keepalive: &empty{}}); err != nil {
		return err
	}
	return <-failed
}

// Nothing ends a polled watcher that its client has forgotten, so both are bounded.
const (
	maxPolled     = 256
	maxUnreported = 16384
)

// polled is a watcher for a client that cannot read a stream in the background. daemon.mu guards it.
type polled struct {
	*watcher
	changes []*pb.Change
	err     error // why it has stopped
}

func (d *daemon) createWatcher(ctx context.Context, request *pb.WatchRequest) (*pb.Watcher, error) {
	w, err := d.watch(ctx, request)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.watchers) == maxPolled {
		w.close()
		return nil, fail(connect.CodeResourceExhausted, "the sandbox has %d watchers; stop some", maxPolled)
	}
	id := rand.Text()
	d.watchers[id] = &polled{watcher: w}
	go d.collect(d.watchers[id])
	return &pb.Watcher{WatcherId: id}, nil
}

func (d *daemon) collect(p *polled) {
	defer p.close()
	err := p.run(func(c *pb.Change) {
		d.mu.Lock()
		defer d.mu.Unlock()
		if p.err == nil && len(p.changes) == maxUnreported {
			p.err = fail(connect.CodeFailedPrecondition, "changes after the first %d are lost; poll more often", maxUnreported)
			p.close()
		} else if p.err == nil {
			p.changes = append(p.changes, c)
		}
	})
	d.mu.Lock()
	defer d.mu.Unlock()
	p.err = cmp.Or(p.err, err)
}

func missingWatcher(id *pb.Watcher) error {
	return fail(connect.CodeNotFound, "watcher %q not found", id.WatcherId)
}

// getWatcherEvents gives all that a watcher has seen before it gives its failure.
func (d *daemon) getWatcherEvents(_ context.Context, id *pb.Watcher) (*pb.ChangeList, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.watchers[id.WatcherId]
	switch {
	case p == nil:
		return nil, missingWatcher(id)
	case len(p.changes) == 0:
		return &pb.ChangeList{}, p.err
	}
	list := &pb.ChangeList{Events: p.changes}
	p.changes = nil
	return list, nil
}

func (d *daemon) removeWatcher(_ context.Context, id *pb.Watcher) (*empty, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	p := d.watchers[id.WatcherId]
	if p == nil {
		return nil, missingWatcher(id)
	}
	delete(d.watchers, id.WatcherId)
	p.close()
	return &empty{}, nil
}
