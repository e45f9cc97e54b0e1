package layers

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/front/builder/tree"
)

// ownFolder has the files that Glassroom makes for a run and no image has.
const ownFolder = "/etc/glassroom"

// neverKept belongs to a sandbox, as it does to a container.
var neverKept = []string{ownFolder, "/proc", "/sys", "/dev", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"}

// Foreign is what a RUN had that is not the image's.
type Foreign struct {
	// Mounts are paths free of links. Nothing at or below them is kept.
	Mounts []string
	// Folders are kept only if the step has put something in them.
	Folders []string
	// Files has the content of each file that was made up for the run.
	Files map[string][]byte
	// Authority is the run's CA certificate in PEM, if it had one.
	Authority []byte
	// Placeholders has each secret's, by its name.
	Placeholders map[string]string
}

// Changes is what a RUN did to an image, less everything Foreign.
type Changes struct {
	// Notes are for the user.
	Notes   []string
	entries []*change
}

type change struct {
	*tar.Header
	name    string
	content *io.SectionReader
	dropped bool
}

// ReadChanges reads the archive of an overlay's upper folder, which must stay open for Write.
func ReadChanges(ctx context.Context, saved *io.SectionReader, image tree.Tree, foreign Foreign) (*Changes, error) {
	entries, err := index(ctx, saved)
	if err != nil {
		return nil, fmt.Errorf("read the step's changes: %w", err)
	}
	c := &Changes{entries: entries}
	cleaner, err := newCleaner(image, foreign)
	if err != nil {
		return nil, err
	}
	outside := slices.Concat(neverKept, foreign.Mounts)
	for _, e := range entries {
		e.dropped = subpath.Within(e.name, outside...)
		if _, given := cleaner.given[e.name]; given && e.dropped && subpath.Within(e.name, ownFolder) {
			c.Notes = append(c.Notes, fmt.Sprintf("its change to %s, which Glassroom provides, is not kept", e.name))
		}
	}
	c.relink()
	for _, e := range entries {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if !e.dropped && e.Typeflag == tar.TypeReg {
			if err := cleaner.clean(e); err != nil {
				return nil, err
			}
		}
	}
	c.Notes = append(c.Notes, cleaner.notes()...)
	return c, c.dropScaffolding(image, slices.Concat(outside, foreign.Folders, slices.Collect(maps.Keys(cleaner.given))))
}

func index(ctx context.Context, saved *io.SectionReader) (entries []*change, err error) {
	archive := tar.NewReader(saved)
	for names := 0; ctx.Err() == nil; {
		h, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return entries, nil
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) {
			return nil, err
		}
		names += len(h.Name) + len(h.Linkname)
		for key, value := range h.PAXRecords {
			if names += len(key) + len(value); strings.HasPrefix(key, "GNU.sparse.") {
				h.Typeflag = tar.TypeGNUSparse
			}
		}
		if len(entries) == tree.MaxFiles || names > 256*tree.MaxFiles {
			return nil, fmt.Errorf("there are over %d files, or their names are too long", tree.MaxFiles)
		}
		if h.Typeflag < tar.TypeReg || h.Typeflag > tar.TypeFifo {
			return nil, fmt.Errorf("%.200q has the unknown type %q", h.Name, h.Typeflag)
		}
		offset, _ := saved.Seek(0, io.SeekCurrent) // cannot fail
		entries = append(entries, &change{Header: h, name: path.Join("/", h.Name), content: io.NewSectionReader(saved, offset, h.Size)})
	}
	return nil, ctx.Err()
}

// relink gives a file's content to its first name that is kept. A tool may have linked it out of a mount.
func (c *Changes) relink() {
	holders := map[string]*change{}
	for _, e := range c.entries {
		if e.Typeflag != tar.TypeLink {
			holders[e.name] = e
			continue
		}
		first := path.Join("/", e.Linkname)
		holder := holders[first]
		switch {
		case holder == nil || e.dropped:
		case holder.dropped:
			moved := *holder.Header
			moved.Name = e.Name
			e.Header, e.content, holders[first] = &moved, holder.content, e
		case holder.isWhiteout():
			e.Typeflag, e.Linkname = tar.TypeChar, "" // an overlay links its whiteouts
		default:
			e.Linkname = holder.Name
		}
	}
}

func (e *change) isWhiteout() bool {
	return e.Typeflag == tar.TypeChar && e.Devmajor == 0 && e.Devminor == 0
}

// dropScaffolding drops the empty folders, and the deletions, that are there only for the sake of some foreign paths.
func (c *Changes) dropScaffolding(image tree.Tree, foreign []string) error {
	scaffolding, used := map[string]bool{}, map[string]bool{}
	for _, name := range foreign {
		for ; name != "/"; name = path.Dir(name) {
			scaffolding[name] = true
		}
	}
	for _, e := range slices.Backward(c.entries) {
		if !e.dropped && scaffolding[e.name] && !used[e.name] && (e.Typeflag == tar.TypeDir || e.isWhiteout()) {
			_, err := image.Lstat(e.name)
			if e.dropped = errors.Is(err, fs.ErrNotExist); err != nil && !e.dropped {
				return err
			}
		}
		if !e.dropped {
			used[path.Dir(e.name)] = true
		}
	}
	c.entries = slices.DeleteFunc(c.entries, func(e *change) bool { return e.dropped || e.name == "/" })
	return nil
}

// Empty reports whether the step changed nothing.
func (c *Changes) Empty() bool { return len(c.entries) == 0 }

// Write writes them as an overlay's upper folder.
func (c *Changes) Write(to io.Writer) error {
	archive, buffer := tar.NewWriter(to), make([]byte, 256<<10)
	for _, e := range c.entries {
		if err := archive.WriteHeader(e.Header); err != nil {
			return err
		}
		if e.Typeflag != tar.TypeReg {
			continue
		}
		if _, err := io.CopyBuffer(archive, e.read(), buffer); err != nil {
			return err
		}
	}
	return archive.Close()
}

func (e *change) read() io.Reader { return io.NewSectionReader(e.content, 0, e.content.Size()) }

func (e *change) replace(content []byte) {
	e.Size = int64(len(content))
	e.content = io.NewSectionReader(bytes.NewReader(content), 0, e.Size)
}
