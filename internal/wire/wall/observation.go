package wall

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"
)

// Action is what a workload did or tried.
type Action uint8

const (
	// Exec has Path and Args.
	Exec Action = iota + 1
	// Exit has Status.
	Exit
	// Read, Write and Delete have Path.
	Read
	Write
	Delete
	// Rename has Path and To.
	Rename
	// Look is a failed stat of Path.
	Look
	// Syscall is a refused system call, named by Path.
	Syscall
	// Connect is a refused connection to the host's socket at Path.
	Connect
	// Quota says that the limit named by Path is used up.
	Quota
	// OutOfMemory says that the process named by Path, which had KiB, was killed at the memory limit.
	OutOfMemory
	lastAction = OutOfMemory
)

// Observation is a wall's report of one action, repeated Count times. Its
// text was chosen by the workload.
type Observation struct {
	Action Action
	// Refused says that the wall stopped it by a rule of the Spec.
	Refused bool
	// Known says that Errno is the outcome. Otherwise this is only an attempt,
	// read from memory that the workload could change before the kernel did, and
	// Errno is at most a forecast.
	Known bool
	// Unconfirmed marks a success whose path may not name the file it was done to.
	Unconfirmed bool

	Errno  syscall.Errno
	Status int
	PID    int
	Count  int
	KiB    int
	Exe    string
	Path   string
	To     string
	Args   []string
}

// Bounds on an observation. Longer text is cut by whoever observes it.
const (
	MaxText     = 8 << 10
	MaxArgs     = 4096
	MaxArgBytes = 32 << 10
	maxEncoded  = 3*MaxText + MaxArgBytes + 4*MaxArgs + 128
)

// CutArgs applies the bounds to a command line, and marks a cut.
func CutArgs(args []string) []string {
	const mark = "…"
	room := MaxArgBytes - len(mark)
	for i, arg := range args {
		if i == MaxArgs-1 && len(args) > MaxArgs || len(arg) > room {
			return append(args[:i:i], arg[:min(len(arg), room)]+mark)
		}
		room -= len(arg)
	}
	return args
}

// Append encodes the observation for its way out of a jail.
func (o *Observation) Append(buf []byte) []byte {
	start := len(buf)
	buf = append(buf, 0, 0, 0, 0)
	args := CutArgs(o.Args)
	for _, n := range []int{
		int(o.Action), bit(o.Refused), bit(o.Known), bit(o.Unconfirmed),
		int(o.Errno), o.Status, o.PID, o.Count, min(o.KiB, 1<<30), len(args),
	} {
		buf = binary.AppendUvarint(buf, uint64(uint32(n)))
	}
	for _, text := range []string{o.Exe, o.Path, o.To} {
		buf = appendText(buf, text[:min(len(text), MaxText)])
	}
	for _, arg := range args {
		buf = appendText(buf, arg)
	}
	binary.BigEndian.PutUint32(buf[start:], uint32(len(buf)-start-4))
	return buf
}

func bit(b bool) int {
	if b {
		return 1
	}
	return 0
}

func appendText(buf []byte, text string) []byte {
	return append(binary.AppendUvarint(buf, uint64(len(text))), text...)
}

var errMalformed = errors.New("malformed observation")

// ReadObservation decodes what Append wrote. It returns io.EOF at a clean end.
func ReadObservation(r io.Reader) (Observation, error) {
	var size uint32
	if err := binary.Read(r, binary.BigEndian, &size); err != nil {
		return Observation{}, err
	}
	if size > maxEncoded {
		return Observation{}, fmt.Errorf("%w: %d bytes", errMalformed, size)
	}
	d := decoder{rest: make([]byte, size)}
	if _, err := io.ReadFull(r, d.rest); err != nil {
		return Observation{}, io.ErrUnexpectedEOF
	}
	o := Observation{
		Action: Action(d.number(int(lastAction))), Refused: d.number(1) == 1, Known: d.number(1) == 1, Unconfirmed: d.number(1) == 1,
		Errno: syscall.Errno(d.number(4095)), Status: d.number(255), PID: d.number(1 << 30), Count: d.number(1 << 30),
		KiB: d.number(1 << 30),
	}
	args := d.number(MaxArgs)
	o.Exe, o.Path, o.To = d.text(MaxText), d.text(MaxText), d.text(MaxText)
	for range args {
		o.Args = append(o.Args, d.text(MaxArgBytes))
	}
	if d.failed || len(d.rest) > 0 || o.Action == 0 {
		return Observation{}, errMalformed
	}
	return o, nil
}

// Relay passes on what a Reporter sends. It returns nil when that ends, even
// midway: a jail that dies has an alarm of its own.
func Relay(from io.Reader, observe func(Observation)) error {
	in := bufio.NewReaderSize(from, 64<<10)
	for batch := 1; ; batch++ {
		o, err := ReadObservation(in)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading the sandbox's events: %w", err)
		}
		if observe(o); in.Buffered() > 0 {
			continue
		}
		// Each waking takes a processor from the workload, so a flood gathers in the pipe, which outlasts the jail.
		const flood, rest = 16, 10 * time.Millisecond
		if batch >= flood {
			time.Sleep(rest)
		}
		batch = 0
	}
}

type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) number(limit int) int {
	n, size := binary.Uvarint(d.rest)
	if size <= 0 || n > uint64(limit) {
		d.failed = true
		return 0
	}
	d.rest = d.rest[size:]
	return int(n)
}

func (d *decoder) text(limit int) string {
	size := d.number(limit)
	if size > len(d.rest) {
		d.failed = true
		return ""
	}
	text := string(d.rest[:size])
	d.rest = d.rest[size:]
	return text
}
