package jail

import (
	"os"

	"github.com/glassroom-sandbox/glassroom/internal/wire/setup"
)

// Wires makes the sockets and pipes between the supervisor and jails. After an
// error it goes on, so that its user checks once, with Err.
type Wires struct {
	ours []*os.File
	err  error
}

// OK keeps the first error, and reports whether this one is nil.
func (w *Wires) OK(err error) bool {
	if w.err == nil {
		w.err = err
	}
	return err == nil
}

// Err returns the first error. If there is one, it closes the supervisor's ends.
func (w *Wires) Err() error {
	if w.err != nil {
		for _, f := range w.ours {
			f.Close()
		}
	}
	return w.err
}

// Socket joins the supervisor to the jail that gets parcel.
func (w *Wires) Socket(parcel *setup.Parcel, kind int) (*os.File, setup.FD) {
	ours, theirs, err := setup.SocketPair(kind)
	return w.keep(parcel, ours, theirs, err)
}

// Pipe leads from that jail to the supervisor.
func (w *Wires) Pipe(parcel *setup.Parcel) (*os.File, setup.FD) {
	ours, theirs, err := os.Pipe()
	return w.keep(parcel, ours, theirs, err)
}

func (w *Wires) keep(parcel *setup.Parcel, ours, theirs *os.File, err error) (*os.File, setup.FD) {
	if !w.OK(err) {
		return nil, 0
	}
	w.ours = append(w.ours, ours)
	return ours, parcel.Add(theirs)
}
