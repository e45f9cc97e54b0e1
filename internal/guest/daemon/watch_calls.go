package daemon

import (
	"crypto/rand"
	"net/http"
	"sync"
)

// The messages of both kinds of watching.
type (
	watchRequest struct {
		Path                    string
		Recursive, IncludeEntry bool
	}
	watchEvent struct {
		Start      *empty  `json:"start,omitempty"`
		Filesystem *change `json:"filesystem,omitempty"`
		Keepalive  *empty  `json:"keepalive,omitempty"`
	}
	watcherID struct {
		WatcherID string `json:"watcherId"`
	}
	changeList struct {
		Events []change `json:"events,omitempty"`
	}
)

func (d *daemon) watch(r *http.Request, request *watchRequest) (w *watcher, err error) {
	if _, request.Path, err = d.locate(r, request.Path); err != nil {
		return nil, err
	}
	return newWatcher(*request)
}

func (d *daemon) watchDir(r *http.Request, request *watchRequest, out *stream[watchEvent]) error {
	w, err := d.watch(r, request)
	if err != nil {
		return err
	}
	defer w.close()
	events, failed := make(chan watchEvent, 64), make(chan error, 1)
	go func() {
		defer close(events)
		failed <- w.run(func(c change) {
			select {
			case events <- watchEvent{Filesystem: &c}:
			case <-r.Context().Done():
			}
		})
	}()
	out.send(watchEvent{Start: &empty{}})
	if err := out.relay(events, watchEvent{Keepalive: &empty{}}); err != nil {
		return err
	}
	return <-failed
}

// Nothing ends a polled watcher that its client has forgotten, so both are bounded.
const (
	maxPolled     = 256
	maxUnreported = 16384
)

// polledWatchers are for clients that cannot read a stream in the background.
type polledWatchers struct {
	mu   sync.Mutex // also for the fields of each
	byID map[string]*polled
}

type polled struct {
	*watcher
	changes []change
	err     error // why it has stopped
}

func (d *daemon) createWatcher(r *http.Request, request *watchRequest) (watcherID, error) {
	w, err := d.watch(r, request)
	if err != nil {
		return watcherID{}, err
	}
	all, p, id := &d.watchers, &polled{watcher: w}, rand.Text()
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.byID) == maxPolled {
		w.close()
		return watcherID{}, fail(resourceExhausted, "the sandbox has %d watchers; stop some", maxPolled)
	} else if all.byID == nil {
		all.byID = map[string]*polled{}
	}
	all.byID[id] = p
	go all.collect(p)
	return watcherID{id}, nil
}

func (all *polledWatchers) collect(p *polled) {
	defer p.close()
	err := p.run(func(c change) {
		all.mu.Lock()
		defer all.mu.Unlock()
		if p.err == nil && len(p.changes) == maxUnreported {
			p.err = fail(failedPrecondition, "over %d changes were waiting, and later ones are lost; poll more often", maxUnreported)
			p.close()
		} else if p.err == nil {
			p.changes = append(p.changes, c)
		}
	})
	all.mu.Lock()
	defer all.mu.Unlock()
	if p.err == nil {
		p.err = err
	}
}

func (id *watcherID) missing() error { return fail(notFound, "watcher %q not found", id.WatcherID) }

// getWatcherEvents gives all that a watcher has seen before it gives its failure.
func (d *daemon) getWatcherEvents(_ *http.Request, id *watcherID) (list changeList, err error) {
	d.watchers.mu.Lock()
	defer d.watchers.mu.Unlock()
	p := d.watchers.byID[id.WatcherID]
	switch {
	case p == nil:
		return list, id.missing()
	case len(p.changes) == 0:
		return list, p.err
	}
	list.Events, p.changes = p.changes, nil
	return list, nil
}

func (d *daemon) removeWatcher(_ *http.Request, id *watcherID) (empty, error) {
	d.watchers.mu.Lock()
	defer d.watchers.mu.Unlock()
	p := d.watchers.byID[id.WatcherID]
	if p == nil {
		return empty{}, id.missing()
	}
	delete(d.watchers.byID, id.WatcherID)
	p.close()
	return empty{}, nil
}
