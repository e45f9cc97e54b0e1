package patch

import (
	"bytes"
	"compress/zlib"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/plain"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/merge"
)

const (
	// maxText is the largest file that is compared line by line.
	maxText = 16 << 20
	// maxFile is the largest file whose content goes in a patch.
	maxFile = 64 << 20
)

// version is one side of a file's patch. With no mode, there is no file.
type version struct {
	name, mode string
	data       []byte
	err        error
}

func gitMode(v workspace.Version) string {
	if v.GitMode() == 0 {
		return ""
	}
	return fmt.Sprintf("%o", v.GitMode())
}

// versions reads the two sides of an edit. asText has wide encodings turned into lines that can be read.
func versions(e workspace.Edit, asText bool) (old, now version) {
	read := func(from workspace.Version) version {
		v := version{name: from.Name, mode: gitMode(from)}
		if e.Similarity < 100 {
			v.data, v.err = from.Read(maxFile)
		}
		return v
	}
	old, now = read(e.Before), read(e.After)
	if asText && len(old.data)+len(now.data) <= maxText {
		before, ok1 := merge.Text(old.data)
		after, ok2 := merge.Text(now.data)
		if ok1 && ok2 && !bytes.Equal(before, after) {
			old.data, now.data = before, after
		}
	}
	return old, now
}

func (v version) binary() bool { return len(v.data) > maxText || bytes.IndexByte(v.data, 0) >= 0 }

func (v version) id() string {
	if v.mode == "" {
		return strings.Repeat("0", 2*int(gitfile.SHA1))
	}
	return gitfile.SHA1.ID(gitfile.Object{Kind: gitfile.Blob, Data: v.data})
}

func (v version) label(side string) string {
	if v.mode == "" {
		return "/dev/null"
	}
	return quote(side + v.name)
}

// File writes the patch of one change.
func (p *Printer) File(c *workspace.Change) {
	if c.Refused != "" {
		return
	}
	// Git refuses a whole patch that touches one of these.
	e := c.Edit()
	lower := "/" + strings.ToLower(e.After.Name+"/"+e.Before.Name) + "/"
	p.edit(e, c.InGit || strings.Contains(lower, "/.git/") || strings.HasPrefix(c.Name(), "/"))
}

// edit writes a patch. One that is only to be read is written so that git skips it.
func (p *Printer) edit(e workspace.Edit, onlyToRead bool) {
	old, now := versions(e, p.Screen || onlyToRead)
	if err := errors.Join(old.err, now.err); err != nil {
		p.note(yellow, "not shown: %s: %v", now.name, err)
		return
	}
	if onlyToRead && !p.Screen {
		p.prefix = "# "
		defer func() { p.prefix = "" }()
	}
	if old.mode != "" && now.mode != "" && old.mode[:2] != now.mode[:2] {
		p.pair(old, version{name: old.name}, 0)
		old = version{name: now.name}
	}
	p.pair(old, now, e.Similarity)
}

func (p *Printer) pair(old, now version, similarity int) {
	if old.name == now.name && old.mode == now.mode && bytes.Equal(old.data, now.data) {
		return
	}
	p.line(bold, "diff --git "+quote("a/"+old.name)+" "+quote("b/"+now.name))
	switch {
	case old.mode == "":
		p.line(bold, "new file mode "+now.mode)
	case now.mode == "":
		p.line(bold, "deleted file mode "+old.mode)
	case old.mode != now.mode:
		p.line(bold, "old mode "+old.mode)
		p.line(bold, "new mode "+now.mode)
	}
	if old.name != now.name {
		p.line(bold, fmt.Sprintf("similarity index %d%%", similarity))
		p.line(bold, "rename from "+quote(old.name))
		p.line(bold, "rename to "+quote(now.name))
	}
	if old.mode != "" && now.mode != "" && bytes.Equal(old.data, now.data) {
		return
	}
	readable := p.Screen || p.prefix != ""
	if !readable {
		index := "index " + old.id() + ".." + now.id()
		if old.mode == now.mode {
			index += " " + now.mode
		}
		p.line(bold, index)
	}
	switch {
	case (old.binary() || now.binary()) && readable:
		p.line(none, fmt.Sprintf("Binary or very large file, %d -> %d bytes", len(old.data), len(now.data)))
	case old.binary() || now.binary():
		p.line(none, "GIT binary patch")
		p.literal(now.data)
		p.literal(old.data)
	case len(old.data)+len(now.data) > 0:
		p.line(bold, "--- "+ended(old.label("a/")))
		p.line(bold, "+++ "+ended(now.label("b/")))
		p.hunks(splitLines(old.data), splitLines(now.data))
	}
}

// ended marks the end of a name that has spaces, as git does.
func ended(label string) string {
	if strings.Contains(label, " ") {
		return label + "\t"
	}
	return label
}

// quote writes a name as a C string if it is not plain.
func quote(name string) string {
	if plain.Line(name) == name && !strings.ContainsAny(name, `"\`) && !strings.HasSuffix(name, " ") {
		return name
	}
	out := []byte{'"'}
	for _, b := range []byte(name) {
		if b < ' ' || b > '~' || b == '"' || b == '\\' {
			out = fmt.Appendf(out, `\%03o`, b)
		} else {
			out = append(out, b)
		}
	}
	return string(out) + `"`
}

// literal writes content in git's form: deflated, in base 85, 52 bytes a line.
func (p *Printer) literal(data []byte) {
	const (
		digits  = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~"
		perLine = 52
	)
	var packed bytes.Buffer
	zip := zlib.NewWriter(&packed)
	_, _ = zip.Write(data) // a Buffer takes everything
	zip.Close()
	p.line(none, fmt.Sprintf("literal %d", len(data)))
	for chunk := range slices.Chunk(packed.Bytes(), perLine) {
		// The length is a letter: A is 1, and z is 52.
		line := []byte{digits[9+len(chunk)]}
		for group := range slices.Chunk(chunk, 4) {
			var value uint32
			for i, b := range group {
				value |= uint32(b) << (24 - 8*i)
			}
			for power := uint32(85 * 85 * 85 * 85); power > 0; power /= 85 {
				line = append(line, digits[value/power%85])
			}
		}
		p.line(none, string(line))
	}
	p.line(none, "")
}
