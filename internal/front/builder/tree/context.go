package tree

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
	"golang.org/x/sys/unix"

	"github.com/glassroom-sandbox/glassroom/internal/base/rawfs"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/credential/judge"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/hide"
)

const maxPatterns = 2000

// ContextOptions say what a Context leaves out. Its paths are absolute and free of links.
type ContextOptions struct {
	Dir string
	// Hiding is the policy's. Its Workspace may lie above Dir.
	Hiding hide.Rules
	// State is Glassroom's state folder.
	State string
	// Ignore is the text of a .dockerignore.
	Ignore []byte
}

// Context is a folder of the host as a sandbox would see it, less what .dockerignore names.
type Context struct {
	dir, state string
	folder     folder
	judge      *judge.Judge
	ignore     *patternmatcher.PatternMatcher
	// kept says, of ignored folders, whether an exception keeps something in them.
	kept     map[string]bool
	withheld map[string]judge.Treatment
}

// OpenContext opens a build's context.
func OpenContext(opts ContextOptions) (*Context, error) {
	patterns, err := ignorefile.ReadAll(bytes.NewReader(opts.Ignore))
	if err == nil && len(patterns) > maxPatterns {
		err = fmt.Errorf("it has over %d patterns", maxPatterns)
	}
	c := &Context{dir: opts.Dir, state: opts.State, kept: map[string]bool{}, withheld: map[string]judge.Treatment{}}
	if err == nil {
		c.ignore, err = patternmatcher.New(patterns)
	}
	if err != nil {
		return nil, fmt.Errorf(".dockerignore: %w", err)
	}
	if c.folder, err = openFolder(opts.Dir); err != nil {
		return nil, err
	}
	// What git has committed, and the links to credentials, are found from the top of the project.
	roots := []judge.Root{{Path: opts.Dir}}
	if top := opts.Hiding.Workspace; top != "" && top != opts.Dir && subpath.Within(opts.Dir, top) {
		roots = append(roots, judge.Root{Path: top})
	}
	if c.judge, err = judge.Open(opts.Hiding, roots...); err != nil {
		c.folder.close()
		return nil, err
	}
	return c, nil
}

// Close releases the folder.
func (c *Context) Close() {
	c.judge.Close()
	c.folder.close()
}

// Withheld returns the files that have been asked for and got a treatment, relative to the context.
func (c *Context) Withheld(treatment judge.Treatment) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.withheld)), func(name string) bool { return c.withheld[name] != treatment })
}

// List implements Tree.
func (c *Context) List(dir string) ([]string, error) { return c.folder.list(dir) }

// Lstat implements Tree.
func (c *Context) Lstat(name string) (*File, error) {
	file, st, err := c.folder.lstat(name)
	if err != nil || name == "/" {
		return file, err
	}
	refuse := func(why string) (*File, error) {
		return nil, &fs.PathError{Op: "open", Path: name, Err: absent(why)}
	}
	if ignored, err := c.isIgnored(name, file.IsDir()); err != nil {
		return nil, err
	} else if ignored {
		return refuse(".dockerignore leaves it out")
	}
	host := c.dir + name
	if c.state != "" && subpath.Within(host, c.state) {
		return refuse("it is in Glassroom's state folder")
	}
	open := func() (int, error) { return c.folder.open(name, unix.O_RDONLY|unix.O_NONBLOCK) }
	verdict := c.judge.Examine(judge.File{Path: host, Stat: st, Open: open}, c.judge.Class(host, rawfs.Kind(st)))
	if verdict.Withholds() {
		c.withheld[name[1:]] = verdict.Treatment
	}
	switch {
	case verdict.Treatment == judge.Hidden:
		return refuse("the policy hides it; to copy it, list it in workspace.show")
	case file.Type != tar.TypeReg:
	case verdict.Treatment != judge.Plain:
		shown := Text(file.Mode, string(verdict.Content))
		shown.ModTime, shown.Version = file.ModTime, fmt.Sprintf("%x", sha256.Sum256(verdict.Content))
		return shown, nil
	default:
		stamp := rawfs.StampOf(st)
		// A second write within one tick of the file system's clock would leave the stamp as it is.
		if time.Since(time.Unix(st.Ctime.Sec, int64(st.Ctime.Nsec))) > 2*time.Second {
			file.Version = fmt.Sprint(stamp)
		}
		file.Open = func() (io.ReadCloser, error) {
			opened, err := c.folder.read(name)
			return unchanged{opened, stamp}, err
		}
	}
	return file, nil
}

func (c *Context) isIgnored(name string, isDir bool) (bool, error) {
	ignored, err := c.ignore.MatchesOrParentMatches(name[1:])
	if err != nil {
		return false, fmt.Errorf(".dockerignore: %w", err)
	}
	if !ignored || !isDir || !c.mayExcept(name[1:]) {
		return ignored, nil
	}
	if _, known := c.kept[name]; !known {
		if c.kept[name], err = c.keepsAny(name); err != nil {
			return false, err
		}
	}
	return !c.kept[name], nil
}

// mayExcept reports whether a pattern that starts with "!" could match something in a folder.
func (c *Context) mayExcept(dir string) bool {
	return slices.ContainsFunc(c.ignore.Patterns(), func(p *patternmatcher.Pattern) bool {
		if !p.Exclusion() {
			return false
		}
		parts := strings.Split(p.String(), "/")
		for i, name := range strings.Split(dir, "/") {
			if i == len(parts) || strings.Contains(parts[i], "**") {
				break
			}
			if matches, err := path.Match(parts[i], name); !matches && err == nil {
				return false
			}
		}
		return true
	})
}

func (c *Context) keepsAny(dir string) (bool, error) {
	names, err := c.folder.list(dir)
	if errors.Is(err, fs.ErrPermission) {
		return false, nil // such as a database's folder, which is why it is ignored
	}
	for _, name := range names {
		if file, _, err := c.folder.lstat(path.Join(dir, name)); err == nil {
			if ignored, err := c.isIgnored(path.Join(dir, name), file.IsDir()); err != nil || !ignored {
				return err == nil, err
			}
		}
	}
	return false, err
}
