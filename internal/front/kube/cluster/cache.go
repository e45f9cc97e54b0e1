package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

// Cache follows some objects, a moment behind the cluster, and keeps a view of
// each. While the API server is away it keeps what it had.
type Cache[V any] struct {
	mu      sync.RWMutex
	views   map[string]V
	changed chan struct{}
}

// Viewer says what a Cache keeps of an object, and under which key.
type Viewer[T, V any] struct {
	Key func(object *T) string
	// View gets the last view, or the zero value. seq grows in the order
	// in which the cluster stored its changes; those of unknown order share one.
	View func(object *T, last V, seq uint64) V
}

// Watch returns a Cache that is up to date, and keeps it so until ctx ends.
func Watch[T, V any](ctx context.Context, r Resource[T], s Selector, viewer Viewer[T, V], warn func(error)) (*Cache[V], error) {
	w := &watcher[T, V]{Cache: &Cache[V]{changed: make(chan struct{})}, Viewer: viewer, resource: r, selector: s}
	if err := w.list(ctx); err != nil {
		return nil, fmt.Errorf("list %s in the namespace %s: %w", r.plural, r.namespace, err)
	}
	go func() {
		for ctx.Err() == nil {
			var err error
			if w.version == "" {
				err = w.list(ctx)
			} else {
				err = w.follow(ctx)
			}
			if err != nil && ctx.Err() == nil {
				warn(fmt.Errorf("watch %s: %w", r.plural, err))
			}
			if err != nil {
				time.Sleep(time.Second)
			}
		}
	}()
	return w.Cache, nil
}

// Get returns the zero value and false for an unknown key.
func (m *Cache[V]) Get(key string) (V, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	view, ok := m.views[key]
	return view, ok
}

// All returns the views, in no order.
func (m *Cache[V]) All() []V { return m.Where(func(V) bool { return true }) }

// Where returns the views that are wanted, in no order. wanted must not use the same Cache.
func (m *Cache[V]) Where(wanted func(V) bool) (views []V) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, view := range m.views {
		if wanted(view) {
			views = append(views, view)
		}
	}
	return views
}

// Changed is closed at the next change. Ask for it before looking.
func (m *Cache[V]) Changed() <-chan struct{} {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.changed
}

func (m *Cache[V]) change(edit func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	edit()
	close(m.changed)
	m.changed = make(chan struct{})
}

// watcher is the one writer of a Cache.
type watcher[T, V any] struct {
	*Cache[V]
	Viewer[T, V]
	resource Resource[T]
	selector Selector
	version  string // empty if changes were missed
	seq      uint64
}

func (w *watcher[T, V]) list(ctx context.Context) (err error) {
	w.seq++
	views := map[string]V{}
	w.version, err = w.resource.each(ctx, w.selector, func(object *T) {
		key := w.Key(object)
		views[key] = w.View(object, w.views[key], w.seq)
	})
	if err == nil {
		w.change(func() { w.views = views })
	}
	return err
}

// follow returns nil when the API server ends the watch, as it does every few minutes.
func (w *watcher[T, V]) follow(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 6*time.Minute)
	defer cancel()
	stream, err := w.resource.selecting(w.selector).Param("watch", "true").Param("allowWatchBookmarks", "true").
		Param("timeoutSeconds", "300").Param("resourceVersion", w.version).Stream(ctx)
	if err != nil {
		w.version = ""
		return err
	}
	defer stream.Close()
	for events := json.NewDecoder(stream); ; {
		var event struct {
			Type   string
			Object json.RawMessage
		}
		if err := events.Decode(&event); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := w.apply(event.Type, event.Object); err != nil {
			w.version = ""
			return err
		}
	}
}

func (w *watcher[T, V]) apply(kind string, data []byte) error {
	var head struct {
		Metadata struct{ ResourceVersion string }
		Message  string
	}
	if err := json.Unmarshal(data, &head); err != nil {
		return err
	} else if kind == "ERROR" {
		return errors.New(head.Message)
	}
	w.version = head.Metadata.ResourceVersion
	if kind == "BOOKMARK" {
		return nil
	}
	object := new(T)
	if err := json.Unmarshal(data, object); err != nil {
		return err
	}
	key := w.Key(object)
	if w.seq++; kind == "DELETED" {
		w.change(func() { delete(w.views, key) })
		return nil
	}
	view := w.View(object, w.views[key], w.seq)
	w.change(func() { w.views[key] = view })
	return nil
}
