package layers

import (
	"bytes"
	"cmp"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
)

// maxCleaned bounds the files that are edited in memory, together.
const maxCleaned = 256 << 20

// cleaner takes what Glassroom provided out of the files that a step wrote.
type cleaner struct {
	// given has the made-up files, by their names free of links.
	given map[string]given
	// withCA has those that contain the run's CA, in the order in which to look for copies of them.
	withCA       []given
	ca           []byte
	caMarks      [][]byte
	placeholders map[string]string
	// written names, for each file that has a placeholder, its secret.
	written map[string]string
	cleaned int64
	buffer  []byte
}

// given is a made-up file, and what the image has in its place.
type given struct{ content, original []byte }

func newCleaner(image tree.Tree, foreign Foreign) (*cleaner, error) {
	c := &cleaner{
		given: map[string]given{}, placeholders: foreign.Placeholders, written: map[string]string{}, buffer: make([]byte, 256<<10),
	}
	// A certificate begins with its random serial number and ends with its signature.
	if block, _ := pem.Decode(foreign.Authority); block != nil {
		c.ca = foreign.Authority
		c.caMarks = [][]byte{bytes.Fields(c.ca)[2], block.Bytes[max(len(block.Bytes)-32, 0):]}
	}
	for _, name := range slices.Sorted(maps.Keys(foreign.Files)) {
		dir, err := tree.Resolve(image, path.Dir(name))
		if err != nil {
			return nil, err
		}
		file := given{content: foreign.Files[name]}
		if file.original, err = tree.ReadFile(image, name); err != nil {
			return nil, err
		}
		c.given[path.Join(dir, path.Base(name))] = file
		if c.ca != nil && bytes.Contains(file.content, c.ca) {
			c.withCA = append(c.withCA, file)
		}
	}
	// A copy of the run's bundle becomes a copy of the image's own.
	slices.SortStableFunc(c.withCA, func(a, b given) int {
		return cmp.Or(len(b.content)-len(a.content), len(b.original)-len(a.original))
	})
	return c, nil
}

func (c *cleaner) clean(e *change) error {
	hasCA, err := c.scan(e)
	file, wasGiven := c.given[e.name]
	if err != nil || !hasCA && !wasGiven {
		return err
	}
	if c.cleaned += e.Size; c.cleaned > maxCleaned {
		return errHasCA(e.name)
	}
	content, err := io.ReadAll(e.read())
	if err != nil {
		return err
	}
	if wasGiven {
		if content, err = c.restore(content, file); err != nil {
			return fmt.Errorf("it changed %s, %w", e.name, err)
		}
		delete(c.written, e.name)
	}
	// Only text can be shortened without harm.
	if hasCA && bytes.IndexByte(content, 0) < 0 {
		for _, file := range c.withCA {
			content = bytes.Replace(content, file.content, file.original, 1)
		}
		content = bytes.ReplaceAll(content, bytes.TrimSpace(c.ca), nil)
	}
	if c.hasCA(content) {
		return errHasCA(e.name)
	}
	e.replace(content)
	_, err = c.scan(e)
	return err
}

func errHasCA(name string) error {
	return fmt.Errorf("it built this run's own certificate authority into %.200s, and no image may trust that; "+
		"take the image's certificates with COPY --from, which has them as they are", name)
}

// restore undoes Glassroom's part of a made-up file that the step has edited or written anew.
func (c *cleaner) restore(content []byte, file given) ([]byte, error) {
	added, appended := bytes.CutPrefix(file.content, file.original)
	switch {
	case len(bytes.TrimSpace(added)) == 0:
		return content, nil
	case appended && bytes.Contains(content, added):
		return bytes.Replace(content, added, nil, 1), nil
	case bytes.Contains(content, file.content):
		return bytes.Replace(content, file.content, file.original, 1), nil
	case c.hasCA(file.content):
		return content, nil // the public roots in it are anybody's
	}
	const telling = 24 // a shorter line, such as a heading, may well be the step's own
	for line := range bytes.Lines(added) {
		if line = bytes.TrimSpace(line); len(line) >= telling && bytes.Contains(content, line) && !bytes.Contains(file.original, line) {
			return nil, errors.New("which has settings from the policy that cannot be told from the step's; write it with COPY instead")
		}
	}
	return content, nil
}

func (c *cleaner) hasCA(content []byte) bool {
	return slices.ContainsFunc(c.caMarks, func(mark []byte) bool { return bytes.Contains(content, mark) })
}

// scan looks for the CA, and notes placeholders.
func (c *cleaner) scan(e *change) (hasCA bool, err error) {
	const overlap = 4 << 10 // more than any mark's length
	if len(c.caMarks)+len(c.placeholders) == 0 {
		return false, nil
	}
	for at := int64(0); at < e.Size; at += int64(len(c.buffer) - overlap) {
		n, err := e.content.ReadAt(c.buffer, at)
		if err != nil && !errors.Is(err, io.EOF) {
			return false, err
		}
		hasCA = hasCA || c.hasCA(c.buffer[:n])
		for secret, placeholder := range c.placeholders {
			if placeholder != "" && bytes.Contains(c.buffer[:n], []byte(placeholder)) {
				c.written[e.name] = secret
			}
		}
	}
	return hasCA, nil
}

func (c *cleaner) notes() (notes []string) {
	names := slices.Sorted(maps.Keys(c.written))
	for _, name := range names[:min(len(names), 3)] {
		notes = append(notes, fmt.Sprintf("it wrote the placeholder of %s into %.200s, where it will not work again", c.written[name], name))
	}
	return notes
}
