package account

import (
	"bufio"
	"encoding/json"
	"errors"
	"io/fs"
	"iter"
	"os"
	"sync"

	"github.com/glassroom-sandbox/glassroom/internal/base/filelock"
	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
)

const (
	// maxOutput bounds what commands add to a log, and maxLog all of it.
	maxOutput = 8 << 20
	maxLog    = maxOutput + 1<<20
	maxEntry  = 8 << 10
)

func (a Account) logFile(build string) string { return a.Path("logs", build) }

// Log is a build's, and is safe for concurrent use. While it is open, the build is busy.
type Log struct {
	mu      sync.Mutex
	file    *filelock.File
	written int
	cut     bool
}

// OpenLog fails with filelock.ErrBusy if another has the log. The build's id must be a stored one.
func (a Account) OpenLog(build string) (*Log, error) {
	if err := os.MkdirAll(a.Path("logs"), 0o700); err != nil {
		return nil, err
	}
	file, err := filelock.Open(a.logFile(build), os.O_RDWR|os.O_CREATE|os.O_APPEND)
	if err != nil {
		return nil, err
	}
	if err := file.LockByte(0, false); err != nil {
		file.Close()
		return nil, err
	}
	return &Log{file: file}, nil
}

// Close ends the work on the build.
func (l *Log) Close() { l.file.Close() }

// Add is a templates.Log.
func (l *Log) Add(e templates.LogEntry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	e.Message = plain.Text(e.Message[:min(len(e.Message), maxEntry)])
	switch {
	case l.written > maxLog, e.Level == templates.Output && l.cut:
		return
	case e.Level == templates.Output && l.written > maxOutput:
		e.Level, e.Message, l.cut = templates.Warn, "the log has 8 MiB, so further output of commands is left out", true
	case e.Level != templates.Warn && e.Level != templates.Error:
		e.Level = templates.Info
	}
	line, _ := json.Marshal(e)               // strings and a time always encode
	n, _ := l.file.Write(append(line, '\n')) // a full disk fails the build in another place
	l.written += n
}

// IsBusy reports whether a server may be working on a build.
func (a Account) IsBusy(build string) bool {
	file, err := filelock.Open(a.logFile(build), os.O_RDWR)
	if err != nil {
		return !errors.Is(err, fs.ErrNotExist)
	}
	defer file.Close()
	locked, err := file.ByteIsLocked(0)
	return locked || err != nil
}

// ReadLog yields the whole lines of a stored build's log, after the first few.
func (a Account) ReadLog(build string, skip int64) iter.Seq[templates.LogEntry] {
	return func(yield func(templates.LogEntry) bool) {
		file, err := os.Open(a.logFile(build))
		if err != nil {
			return // the build has not begun
		}
		defer file.Close()
		for lines := bufio.NewScanner(file); lines.Scan(); skip-- {
			var e templates.LogEntry
			if skip <= 0 && (json.Unmarshal(lines.Bytes(), &e) != nil || !yield(e)) {
				return
			}
		}
	}
}
