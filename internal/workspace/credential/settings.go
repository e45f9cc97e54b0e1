package credential

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
)

// Mark ends every placeholder. Most text is cleared by one search for it, and a
// client that remembers a key by its last 20 characters knows it in every run.
const Mark = "glassroomplaceholder"

// FileMark ends the placeholders that stand in settings files.
const FileMark = "file" + Mark

// MaxSettings is the size of the largest settings file that Redact is given.
const MaxSettings = 1 << 20

// maxSecrets bounds the work on a file that a sandbox may have written.
const maxSecrets = 200

// Login is a secret that was taken out of a settings file.
type Login struct {
	Placeholder, Value string
	// Address is the scheme, host and port that the file sends it to. It is empty unless the file leaves no doubt of that.
	Address string
}

// Redacted is a settings file with placeholders for its secrets.
type Redacted struct {
	Text   []byte
	Logins []Login
	// real has the lines that were changed, by what they became.
	real map[string]string
}

// Redact replaces the secrets in a settings file of any usual format, and changes nothing else. A line
// that is in committed too is left alone, as git gives it away.
//
// A placeholder says nothing of its secret. It follows from name and from the rest of its line, so
// that whoever redacts the file later gets the same one. ok is false for a file with too many secrets.
func Redact(name string, data, committed []byte) (r Redacted, ok bool) {
	lines := strings.SplitAfter(string(data), "\n")
	public := map[string]bool{}
	for line := range strings.Lines(string(committed)) {
		public[withoutEnd(line)] = true
	}
	r.real = map[string]string{}
	seen := map[string]int{}
	var more continuation
	for i, whole := range lines {
		line := withoutEnd(whole)
		spans := more.secretsIn(line)
		if len(spans) == 0 || public[line] {
			r.Text = append(r.Text, whole...)
			continue
		}
		if len(r.Logins)+len(spans) > maxSecrets {
			return Redacted{}, false
		}
		shown, end := "", 0
		for _, s := range spans {
			shown += line[end:s.from]
			text, logins := s.replace(line[s.from:s.to], func() string {
				seen[shown]++
				sum := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s\x00%d", name, shown, seen[shown]))
				return hex.EncodeToString(sum[:8]) + FileMark
			})
			if s.address == "" {
				s.address = addressFor(lines, i, line[:s.from])
			}
			for _, login := range logins {
				login.Address = s.address
				r.Logins = append(r.Logins, login)
			}
			shown, end = shown+text, s.to
		}
		shown += line[end:]
		r.real[shown] = line
		r.Text = append(append(r.Text, shown...), whole[len(line):]...)
	}
	return r, true
}

func withoutEnd(line string) string { return strings.TrimRight(line, "\r\n") }

// ErrCredentialChanged reports an edit of a line that has a placeholder.
var ErrCredentialChanged = errors.New("the run changed or removed a line that has a credential of yours")

// Restore puts the secrets back into an edited Text. Each goes only into the very line that it came from, so that
// an edit cannot have it copied to another place.
func (r Redacted) Restore(edited []byte) ([]byte, error) {
	var out []byte
	restored := map[string]bool{}
	for whole := range strings.Lines(string(edited)) {
		line := withoutEnd(whole)
		if was, changed := r.real[line]; changed && !restored[line] {
			restored[line], whole = true, was+whole[len(line):]
		}
		out = append(out, whole...)
	}
	if len(restored) < len(r.real) || len(r.real) > 0 && bytes.Contains(out, []byte(FileMark)) {
		return nil, ErrCredentialChanged
	}
	return out, nil
}
