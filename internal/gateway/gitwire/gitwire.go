// Package gitwire reads the commands at the start of a git push over HTTP, and
// words a refusal so that git shows it. It runs on the host, and what it reads
// is hostile. The format is that of gitprotocol-pack(5).
package gitwire

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

// MaxCommands bounds the commands of one push, in bytes: about 8,000 refs.
const MaxCommands = 1 << 20

const (
	flush     = "0000"
	maxPacket = 65520
)

// Update is one change that a push asks for.
type Update struct {
	Ref    string
	Delete bool
}

// Push is the start of a git-receive-pack request.
type Push struct {
	Updates []Update
	// Raw is every byte that was read. The pack follows it.
	Raw          []byte
	capabilities []string
}

// ReadPush reads r up to the end of the commands. It refuses whatever a server
// might understand differently.
func ReadPush(r io.Reader) (*Push, error) {
	var raw bytes.Buffer
	r = io.TeeReader(r, &raw)
	push := &Push{}
	for {
		line, err := readPacket(r)
		if err != nil {
			return nil, err
		}
		if raw.Len() > MaxCommands {
			return nil, fmt.Errorf("its list of refs is over %d MiB; push fewer at a time", MaxCommands>>20)
		}
		if line == "" {
			push.Raw = raw.Bytes()
			return push, nil
		}
		if err := push.add(strings.TrimSuffix(line, "\n")); err != nil {
			return nil, err
		}
	}
}

var errMalformed = errors.New("it is not a well-formed git push")

// readPacket returns one pkt-line, or "" for a flush.
func readPacket(r io.Reader) (string, error) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return "", errMalformed
	}
	if string(head[:]) == flush {
		return "", nil
	}
	size, err := strconv.ParseUint(string(head[:]), 16, 16)
	if err != nil || size <= 4 || size > maxPacket {
		return "", errMalformed
	}
	line := make([]byte, size-4)
	if _, err := io.ReadFull(r, line); err != nil {
		return "", errMalformed
	}
	return string(line), nil
}

func (p *Push) add(line string) error {
	if id, ok := strings.CutPrefix(line, "shallow "); ok && isObjectID(id) {
		return nil
	}
	command, capabilities, _ := strings.Cut(line, "\x00")
	p.capabilities = append(p.capabilities, strings.Fields(capabilities)...)
	switch {
	case command == "push-cert":
		return errors.New("signed pushes cannot be checked; push without --signed")
	case strings.Contains(capabilities, "push-options"):
		// A server may act on them by changing other refs, as with auto-merge.
		return errors.New("push options cannot be checked; push without -o")
	}
	fields := strings.Split(command, " ")
	if len(fields) != 3 || !isObjectID(fields[0]) || !isObjectID(fields[1]) || len(fields[0]) != len(fields[1]) || !gitfile.ValidRefName(fields[2]) {
		return errMalformed
	}
	p.Updates = append(p.Updates, Update{Ref: fields[2], Delete: strings.Trim(fields[1], "0") == ""})
	return nil
}

func isObjectID(s string) bool {
	return (len(s) == 40 || len(s) == 64) && strings.Trim(s, "0123456789abcdef") == ""
}

// ResultType is the content type of a Rejection.
const ResultType = "application/x-git-receive-pack-result"

// Rejection returns a reply that rejects every update, giving why as the
// reason, or nil if the client did not ask for a report. Git shows this, but
// not the body of a 403.
func (p *Push) Rejection(why string) []byte {
	has := func(capability string) bool { return slices.Contains(p.capabilities, capability) }
	if !has("report-status") && !has("report-status-v2") {
		return nil
	}
	lines := []string{packet("unpack ok\n")}
	for _, update := range p.Updates {
		lines = append(lines, packet("ng "+update.Ref+" "+why+"\n"))
	}
	lines = append(lines, flush)
	if has("side-band-64k") {
		for i, line := range lines {
			lines[i] = packet("\x01" + line)
		}
		lines = append(lines, flush)
	}
	return []byte(strings.Join(lines, ""))
}

func packet(line string) string { return fmt.Sprintf("%04x%s", len(line)+4, line) }
