// Package fileop makes file calls on request, and describes what came of them in words that
// can be compared between two folders. It is for tests, and runs on both sides of the wall.
package fileop

import (
	"fmt"
	"hash/crc32"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Kind says what an Op does.
type Kind string

// Calls that change something.
const (
	Write      Kind = "write"       // makes or empties Path, and writes to it
	WriteAt    Kind = "write-at"    // writes at offset N
	Rewrite    Kind = "rewrite"     // replaces every byte, and keeps the length
	Append     Kind = "append"      // makes Path if need be
	Truncate   Kind = "truncate"    // to length N
	Create     Kind = "create"      // fails if Path exists
	Chmod      Kind = "chmod"       // to mode N
	Backdate   Kind = "backdate"    // sets the time of change to N seconds into 1970
	Mkdir      Kind = "mkdir"       // one folder
	Rmdir      Kind = "rmdir"       // an empty folder
	Unlink     Kind = "unlink"      // anything but a folder
	RemoveTree Kind = "remove-tree" // whatever is at Path
	Rename     Kind = "rename"      // Path to To
	Exchange   Kind = "exchange"    // Path and To
	Link       Kind = "link"        // To becomes another name of Path
	Symlink    Kind = "symlink"     // Path becomes a link that reads To
)

// Calls that only look.
const (
	Stat     Kind = "stat"
	Lstat    Kind = "lstat"
	List     Kind = "list"
	Read     Kind = "read"      // answers with a Digest
	ReadText Kind = "read-text" // answers with the content
	ReadMap  Kind = "read-map"  // Read, through a mapping
	Readlink Kind = "readlink"
	Tree     Kind = "tree" // Lstat and the content of everything below Path
)

// Calls on a descriptor that is kept open in slot N, or on the one kept mapping.
const (
	Open       Kind = "open"        // opens Path for reading
	OpenAppend Kind = "open-append" // opens Path for reading and appending, and appends
	ReadOpen   Kind = "read-open"
	StatOpen   Kind = "stat-open"
	AppendOpen Kind = "append-open"
	Close      Kind = "close"
	Map        Kind = "map" // maps Path, shared and writable
	WriteMap   Kind = "write-map"
	Unmap      Kind = "unmap"
)

// Other operations.
const (
	Enter Kind = "enter" // changes the working folder
	Shell Kind = "shell" // runs Data, and answers with its output and any failure
	Flood Kind = "flood" // causes N inotify events, by the files 0 and 1 in Path, and changes nothing
	Watch Kind = "watch" // has inotify watch Path
	Await Kind = "await" // waits for an event that matches the pattern Data, and answers with all up to it
)

// Op is one operation that a worker is asked for.
type Op struct {
	Kind Kind
	Path string `json:",omitempty"`
	To   string `json:",omitempty"`
	// Data is what is written, with Repeat more copies after it.
	Data   string `json:",omitempty"`
	Repeat int    `json:",omitempty"`
	N      int    `json:",omitempty"`
	// Links has the answer count each file's names.
	Links bool `json:",omitempty"`
}

// Content is what the op writes.
func (o Op) Content() []byte { return []byte(strings.Repeat(o.Data, o.Repeat+1)) }

func (o Op) String() string {
	text := strings.Join(strings.Fields(string(o.Kind)+" "+o.Path+" "+o.To), " ")
	if o.Kind == Chmod {
		return fmt.Sprintf("%s %o", text, o.N)
	}
	if o.N != 0 {
		text += fmt.Sprint(" ", o.N)
	}
	if o.Data != "" {
		text += fmt.Sprintf(" %q", o.Data)
	}
	if o.Repeat != 0 {
		text += fmt.Sprint("×", o.Repeat+1)
	}
	return text
}

// Result is the answer to one op.
type Result struct {
	Errno syscall.Errno `json:",omitempty"`
	Text  string        `json:",omitempty"`
}

func (r Result) String() string {
	if r.Errno != 0 {
		return strings.TrimSpace(unix.ErrnoName(r.Errno) + " " + r.Text)
	}
	return strings.TrimSpace("ok " + r.Text)
}

// Digest describes content in a line.
func Digest(content []byte) string {
	return fmt.Sprintf("%d bytes %08x %q", len(content), crc32.ChecksumIEEE(content), content[:min(len(content), 24)])
}
