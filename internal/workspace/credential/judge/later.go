package judge

import (
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential"
)

// Later is a Judge that is opened when it is first asked. If it cannot be, or is closed, it knows of no file.
type Later struct {
	mu    sync.Mutex
	open  func() (*Judge, error) // nil once it has been called, or must not be
	judge *Judge
}

// OpenLater does not call open.
func OpenLater(open func() (*Judge, error)) *Later { return &Later{open: open} }

func (l *Later) with(ask func(*Judge)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open != nil {
		l.judge, _ = l.open()
		l.open = nil
	}
	if l.judge != nil {
		ask(l.judge)
	}
}

// At is Judge.At.
func (l *Later) At(path string) (v Verdict) {
	l.with(func(j *Judge) { v = j.At(path) })
	return v
}

// FindSettings is Judge.FindSettings.
func (l *Later) FindSettings() (paths []string) {
	l.with(func(j *Judge) { paths = j.FindSettings() })
	return paths
}

// Logins returns the secrets that are taken out of a settings file as it is now.
func (l *Later) Logins(path string) []credential.Login {
	if v := l.At(path); v.Settings != nil {
		return v.Settings.Logins
	}
	return nil
}

// Close waits for a question that is being answered.
func (l *Later) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.judge != nil {
		l.judge.Close()
	}
	l.open, l.judge = nil, nil
}
