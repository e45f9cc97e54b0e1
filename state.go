package glassroom

import (
	"errors"

	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/supervisor"
)

// State is a state folder, and so the runs in it: live or ended, of this process
// or another. Its methods name a run by its id, a unique start of that, or its name.
type State struct {
	// Dir is the folder, as in Config.StateDir.
	Dir string
	// IdentityFiles have the age private keys that open the runs which audit.encrypt_to has encrypted.
	IdentityFiles []string
	// Via ends the record's sentence "by the user, …" for each change to a live run. The default is "through the Go API".
	Via string
}

func (s State) open() (*store.Store, error) {
	if s.Dir == "" {
		return nil, errors.New("glassroom: State.Dir is not set")
	}
	return store.Open(s.Dir)
}

func (s State) find(run string) (*store.Run, error) {
	if run == "" {
		return nil, errors.New("glassroom: no run is named")
	}
	st, err := s.open()
	if err != nil {
		return nil, err
	}
	return st.Resolve(run, "")
}

// Recover cleans up after the runs whose process died, and closes their records. Start does so too.
func (s State) Recover() error {
	st, err := s.open()
	if err != nil {
		return err
	}
	return supervisor.Recover(st)
}
