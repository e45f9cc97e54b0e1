package fileserver

import (
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/layer"
)

// HoldLayers stops the requests that could change a layer's names or bases, so that the
// host can. After release, the server goes by what the layers have then.
func (s *Server) HoldLayers() (release func()) {
	var before []map[rawfs.ID]int64
	for _, sh := range s.layers {
		sh.mu.Lock()
		before = append(before, sh.births())
	}
	return func() {
		for i, sh := range s.layers {
			sh.reload(before[i])
			sh.mu.Unlock()
		}
	}
}

// births has the time at which each entry of the layer was made, which tells it from a later one with its number.
func (s *share) births() map[rawfs.ID]int64 {
	born := map[rawfs.ID]int64{}
	// What cannot be listed stays charged.
	_ = walkFolder(s.root.upper, "", func(_ string, st *unix.Statx_t) (bool, error) {
		born[rawfs.IDOf(st)] = layer.Nanos(st.Btime)
		return true, nil
	})
	return born
}

func (s *share) reload(before map[rawfs.ID]int64) {
	now := s.births()
	for id, born := range before {
		if still, stays := now[id]; !stays || still != born {
			delete(s.aliases, id)
			s.quota.forget(id)
		}
	}
	s.counted, s.bases = false, nil
	if marks, err := s.root.marks(); err == nil {
		s.root.implied = marks.Implied
		s.root.placeInGit(nil, "", marks.OwnsGit)
	}
	s.root.reloadBelow()
	if s.reloaded != nil {
		s.reloaded()
	}
}

// reloadBelow looks each name that is in use up again, for the handles that lead to one with no lookup.
func (n *node) reloadBelow() {
	for name := range n.children {
		child, err := n.find(name)
		if err == nil {
			child.reloadBelow()
			child.release()
		}
	}
}

// forget gives back what a file was charged that the host has removed. One that is open is given back when it is closed.
func (q *quota) forget(id rawfs.ID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if a := q.accounts[id]; a != nil && a.holders == 0 {
		q.used -= a.charged
		delete(q.accounts, id)
	}
}
