// Package layers makes the layers of a build: from the files that a COPY selects, and from
// what a RUN has changed. It runs on the host, writes only to streams, and trusts nothing that it reads.
package layers

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/moby/patternmatcher"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
	"github.com/glassroom-sandbox/glassroom/internal/image/dockerfile"
)

// maxBytes bounds the content of one COPY or ADD, and maxDepth its folders.
const (
	maxBytes = 32 << 30
	maxDepth = 256
)

var errTooLarge = fmt.Errorf("it copies over %d files or %d GiB; leave some out with .dockerignore", tree.MaxFiles, maxBytes>>30)

// Selection is the files that a COPY takes.
type Selection struct{ sources []source }

// source is one file or folder that a COPY names.
type source struct {
	entry
	// below has a folder's content, each file after its own folder.
	below []entry
	// inline marks a here-document.
	inline bool
}

type entry struct {
	// name is relative to the source, or for the source itself its last part.
	name string
	*tree.File
}

type selector struct {
	ctx          context.Context
	from         tree.Tree
	exclude      *patternmatcher.PatternMatcher
	files, bytes int64
}

// Select finds the files, and reads none of them.
func Select(ctx context.Context, from tree.Tree, files dockerfile.Files) (*Selection, error) {
	exclude, err := patternmatcher.New(files.Exclude)
	if err != nil {
		return nil, err
	}
	s, selection := &selector{ctx: ctx, from: from, exclude: exclude}, &Selection{}
	find := s.plain
	if files.Parents {
		find = s.withParents
	}
	for _, pattern := range files.Sources {
		found, err := find(pattern)
		if err != nil {
			return nil, explain(err)
		}
		selection.sources = append(selection.sources, found...)
	}
	for _, document := range files.Inline {
		file := tree.Text(0o644, document.Text)
		file.Version = fmt.Sprintf("%x", sha256.Sum256([]byte(document.Text)))
		selection.sources = append(selection.sources, source{entry: entry{path.Base(document.Name), file}, inline: true})
	}
	return selection, nil
}

// SelectPath is Select for one name, in which nothing is a wildcard.
func SelectPath(ctx context.Context, from tree.Tree, name string) (*Selection, error) {
	found, err := (&selector{ctx: ctx, from: from, exclude: &patternmatcher.PatternMatcher{}}).one(name)
	return &Selection{found}, explain(err)
}

func explain(err error) error {
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return fmt.Errorf("cannot take %.200s: %w", strings.TrimPrefix(failed.Path, "/"), failed.Err)
	}
	return err
}

func hasWildcards(text string) bool { return strings.ContainsAny(text, "*?[") }

// split returns a pattern's fixed start, and the parts from its first wildcard on.
func split(pattern string) (string, []string) {
	parts := strings.Split(path.Join("/", pattern), "/")
	if i := slices.IndexFunc(parts, hasWildcards); i >= 0 {
		return path.Join("/", path.Join(parts[:i]...)), parts[i:]
	}
	return path.Join("/", pattern), nil
}

// plain finds a source. A wildcard may match nothing.
func (s *selector) plain(pattern string) (sources []source, err error) {
	fixed, parts := split(pattern)
	if parts == nil {
		return s.one(fixed)
	}
	_, dir, err := tree.Stat(s.from, fixed)
	if err != nil {
		return nil, err
	}
	err = s.glob(dir, parts, false, func(name string) error {
		found, err := s.one(name)
		sources = append(sources, found...)
		return err
	})
	return sources, err
}

// one follows a link that is named as a source. Those inside a folder stay links.
func (s *selector) one(name string) ([]source, error) {
	file, real, err := tree.Stat(s.from, name)
	if err != nil {
		return nil, err
	}
	found := source{entry: entry{path.Base(name), file}}
	if file.IsDir() {
		found.below, err = s.walk(real, "")
	} else if excluded, err := s.exclude.MatchesOrParentMatches(found.name); excluded || err != nil {
		return nil, err
	}
	return []source{found}, errors.Join(err, s.count(file))
}

// withParents finds a source with the folders above it, up to a "/./" in the pattern.
func (s *selector) withParents(pattern string) ([]source, error) {
	above, rest, hasPivot := strings.Cut(pattern, "/./")
	if !hasPivot {
		above, rest = "/", pattern
	}
	if hasWildcards(above) {
		return nil, errors.New("with --parents, a wildcard must come after the /./")
	}
	file, top, err := tree.Stat(s.from, above)
	if err == nil && !hasWildcards(rest) {
		_, err = s.from.Lstat(path.Join(top, path.Join("/", rest)))
	}
	if err != nil {
		return nil, err
	}
	found, taken := source{entry: entry{path.Base(top), file}}, map[string]bool{}
	parts := strings.FieldsFunc(path.Join("/", rest), func(r rune) bool { return r == '/' })
	err = s.glob(top, parts, true, func(name string) error {
		relative := strings.TrimPrefix(name[len(top):], "/")
		if excluded, err := s.exclude.MatchesOrParentMatches(relative); excluded || err != nil || taken[relative] {
			return err
		}
		at, last := "", file
		for part := range strings.SplitSeq(relative, "/") {
			at = path.Join(at, part)
			if last, err = s.from.Lstat(path.Join(top, at)); err != nil {
				return err
			}
			if !taken[at] && at != "" {
				taken[at], found.below = true, append(found.below, entry{at, last})
			}
		}
		if !last.IsDir() {
			return s.count(last)
		}
		below, err := s.walk(name, relative)
		for _, e := range below {
			taken[e.name] = true
		}
		found.below = append(found.below, below...)
		return err
	})
	return []source{found}, err
}

// glob visits what parts match below a name. It follows no link. With deep, ** matches any number of folders.
func (s *selector) glob(name string, parts []string, deep bool, visit func(name string) error) error {
	file, err := s.from.Lstat(name)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case len(parts) == 0:
		return visit(name)
	case !file.IsDir():
		return nil
	}
	if err := s.count(file); err != nil {
		return err
	}
	rest := parts[1:]
	if deep && parts[0] == "**" {
		if err := s.glob(name, rest, deep, visit); err != nil {
			return err
		}
		rest = parts
	}
	children, err := s.from.List(name)
	for i := 0; i < len(children) && err == nil; i++ {
		if matches, _ := path.Match(parts[0], children[i]); matches { // the plan has checked the pattern
			err = s.glob(path.Join(name, children[i]), rest, deep, visit)
		}
	}
	return err
}

// walk returns what is in a folder, whose own name in the selection is relative.
func (s *selector) walk(dir, relative string) (entries []entry, err error) {
	if strings.Count(dir, "/") > maxDepth {
		return nil, fmt.Errorf("%.200s… is over %d folders deep", dir[1:], maxDepth)
	}
	names, err := s.from.List(dir)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		e := entry{name: path.Join(relative, name)}
		excluded, err := s.exclude.MatchesOrParentMatches(e.name)
		if err != nil {
			return nil, err
		} else if excluded && !s.exclude.Exclusions() {
			continue
		}
		if e.File, err = s.from.Lstat(path.Join(dir, name)); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		var below []entry
		if err = s.count(e.File); err == nil && e.IsDir() {
			below, err = s.walk(path.Join(dir, name), e.name)
		}
		if err != nil {
			return nil, err
		}
		if !excluded || len(below) > 0 {
			entries = append(append(entries, e), below...)
		}
	}
	return entries, nil
}

func (s *selector) count(file *tree.File) error {
	if s.files, s.bytes = s.files+1, s.bytes+file.Size; s.files > tree.MaxFiles || s.bytes > maxBytes {
		return errTooLarge
	}
	return s.ctx.Err()
}

// Versions returns a digest that changes whenever Digest could, and reads no file. It is empty if that cannot be told.
func (s *Selection) Versions() string {
	sum, _ := s.sum(func(w io.Writer, file *tree.File) error {
		if file.Version == "" {
			return errors.ErrUnsupported
		}
		_, err := io.WriteString(w, file.Version)
		return err
	})
	return sum
}

// Digest stands for the files' names, attributes and content, and not for their times.
func (s *Selection) Digest(ctx context.Context) (string, error) {
	buffer := make([]byte, 256<<10)
	sum, err := s.sum(func(w io.Writer, file *tree.File) error { return copyContent(ctx, w, file, buffer) })
	return sum, explain(err)
}

func (s *Selection) sum(content func(io.Writer, *tree.File) error) (string, error) {
	hash, firstNames := sha256.New(), map[rawfs.ID]string{}
	for _, source := range s.sources {
		fmt.Fprintf(hash, "\nsource of %d", len(source.below))
		for _, e := range append([]entry{source.entry}, source.below...) {
			fmt.Fprintf(hash, "\n%q %#v %q\n", e.name, e.Attributes, firstNames[e.Inode])
			if e.Inode != (rawfs.ID{}) && firstNames[e.Inode] == "" {
				firstNames[e.Inode] = e.name
			}
			if e.Type != tar.TypeReg {
				continue
			}
			if err := content(hash, e.File); err != nil {
				return "", err
			}
		}
	}
	return fmt.Sprintf("%x", hash.Sum(nil)), nil
}

// copyContent writes exactly a regular file's size.
func copyContent(ctx context.Context, to io.Writer, file *tree.File, buffer []byte) error {
	content, err := file.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	for left := file.Size; left > 0; {
		n, err := io.ReadFull(content, buffer[:min(left, int64(len(buffer)))])
		if err == nil {
			_, err = to.Write(buffer[:n])
		}
		if err := errors.Join(err, ctx.Err()); err != nil {
			return err
		}
		left -= int64(n)
	}
	return nil
}
