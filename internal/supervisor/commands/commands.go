// Package commands ties a policy's command rules to the files of one sandbox,
// before it starts. It runs on the host.
package commands

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
	"github.com/glassroom-sandbox/glassroom/internal/base/subpath"
	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/wire/wall"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// maxMatches bounds what one pattern may expand to.
const maxMatches = 10_000

// usualLoaders serve programs in allowed folders, which are not examined one by one.
var usualLoaders = []string{"/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1", "/lib/ld-musl-x86_64.so.1",
	"/lib/ld-musl-aarch64.so.1"}

type resolver struct {
	view     *rootfs.View
	search   []string // PATH
	writable []string // mount targets
	walls    wall.Commands
	implied  []string
}

// Resolve returns what the walls must enforce, and the policy's decisions on the
// same files. searchPath is the sandbox's PATH.
func Resolve(rules policy.Commands, spec *wall.Spec, searchPath string) (wall.Commands, *policy.CommandRules, error) {
	r := &resolver{search: strings.Split(searchPath, ":")}
	var shared []rootfs.Bind
	for _, share := range spec.Shares {
		shared = append(shared, rootfs.Bind{Source: share.Source, Target: share.Target})
		if share.Mode != wall.ReadOnly {
			r.writable = append(r.writable, share.Target)
		}
	}
	r.view = rootfs.NewView(&spec.Root, shared)
	r.walls.Restricted = rules.Allow != nil
	for _, entry := range rules.Deny {
		r.deny(entry)
	}
	for _, entry := range rules.Allow {
		if err := r.allow(entry); err != nil {
			return r.walls, nil, err
		}
	}
	if r.walls.Restricted {
		rules.Allow = append(slices.Clip(rules.Allow), r.implied...)
	}
	return r.walls, rules.Resolve(func(entry string) []string {
		var files []string
		for _, found := range r.locate(entry) {
			files = append(files, found.Path)
		}
		return files
	}), nil
}

func isPattern(entry string) bool { return strings.ContainsAny(entry, "*?[{") }

// locate finds the executables that a name or a path stands for.
func (r *resolver) locate(entry string) []rootfs.Found {
	candidates := []string{entry}
	if !path.IsAbs(entry) {
		candidates = nil
		for _, folder := range r.search {
			if path.IsAbs(folder) {
				candidates = append(candidates, folder+"/"+entry)
			}
		}
	}
	var files []rootfs.Found
	for _, candidate := range candidates {
		if found, err := r.view.Resolve(candidate); err == nil && isExecutable(found.Host) && !slices.Contains(files, found) {
			files = append(files, found)
		}
	}
	return files
}

func isExecutable(host string) bool {
	info, err := os.Lstat(host)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

func (r *resolver) deny(entry string) {
	if path.IsAbs(entry) {
		r.walls.DeniedPatterns = append(r.walls.DeniedPatterns, entry)
	} else {
		r.walls.DeniedPatterns = append(r.walls.DeniedPatterns, "/**/"+entry)
	}
	for _, found := range r.locate(entry) {
		r.walls.DeniedPatterns = append(r.walls.DeniedPatterns, literal(found.Path))
		// A mask on a file of the workspace would look like a change to it.
		if !slices.Contains(r.writable, found.Mount) {
			r.walls.Denied = append(r.walls.Denied, found.Path)
		}
	}
}

func literal(file string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `{`, `\{`).Replace(file)
}

func (r *resolver) allow(entry string) error {
	if isPattern(entry) {
		return r.allowPattern(entry)
	}
	for _, found := range r.locate(entry) {
		if !slices.Contains(r.writable, found.Mount) {
			r.allowFile(found)
		} else if path.IsAbs(entry) {
			return writableError(entry)
		}
	}
	return nil
}

func writableError(entry string) error {
	return errclass.Denied("commands.allow: %s is in a folder that the sandbox can write, so it could be replaced by any program; "+
		"share its folder with --ro, or allow its interpreter and run it through that", entry)
}

func (r *resolver) allowPattern(entry string) error {
	base, pattern := doublestar.SplitPattern(entry)
	folder, err := r.view.Resolve(base)
	if err != nil {
		return nil //nolint:nilerr // as with a name that is not installed, there is nothing to allow
	}
	holdsWritable := func(target string) bool { return subpath.Within(target, folder.Path) }
	if slices.Contains(r.writable, folder.Mount) || slices.ContainsFunc(slices.Concat(r.writable, wall.ScratchFolders), holdsWritable) {
		return writableError(entry)
	}
	if pattern == "**" {
		r.allowFolder(folder)
		return nil
	}
	if folder.Host == "" {
		return fmt.Errorf("commands.allow: %s spans several of the sandbox's mounts; start it with a longer folder", entry)
	}
	matches := 0
	return doublestar.GlobWalk(os.DirFS(folder.Host), pattern, func(name string, _ fs.DirEntry) error {
		if matches++; matches > maxMatches {
			return fmt.Errorf("commands.allow: %s matches over %d files; allow a whole folder with /**", entry, maxMatches)
		}
		for _, found := range r.locate(path.Join(folder.Path, name)) {
			if !slices.Contains(r.writable, found.Mount) {
				r.allowFile(found)
				r.implied = append(r.implied, literal(found.Path))
			}
		}
		return nil
	}, doublestar.WithNoFollow())
}

func (r *resolver) allowFolder(folder rootfs.Found) {
	r.walls.Allowed = append(r.walls.Allowed, folder.Path)
	r.implied = append(r.implied, literal(folder.Path)+"/**")
	for _, loader := range usualLoaders {
		r.allowLoader(loader)
	}
}

func (r *resolver) allowFile(found rootfs.Found) {
	if slices.Contains(r.walls.Allowed, found.Path) || slices.Contains(r.walls.Denied, found.Path) {
		return
	}
	r.walls.Allowed = append(r.walls.Allowed, found.Path)
	interpreter, isScript := interpreterOf(found.Host)
	switch {
	case !isScript && interpreter != "":
		r.allowLoader(interpreter)
	case path.Base(interpreter) == "env":
		// It only looks up the real interpreter, which must be allowed in its turn.
		for _, env := range r.locate(interpreter) {
			if path.Base(env.Path) == "env" && !slices.Contains(r.writable, env.Mount) {
				r.allowFile(env)
				r.implied = append(r.implied, literal(env.Path))
			}
		}
	}
	if path.Base(found.Path) == "git" {
		// Without its own helpers, git cannot even fetch.
		for _, helpers := range []string{"../lib/git-core", "../libexec/git-core"} {
			if folder, err := r.view.Resolve(path.Join(path.Dir(found.Path), helpers)); err == nil && folder.Mount == found.Mount {
				r.allowFolder(folder)
			}
		}
	}
}

func (r *resolver) allowLoader(loader string) {
	for _, found := range r.locate(loader) {
		if !slices.Contains(r.writable, found.Mount) && !slices.Contains(r.walls.Loaders, found.Path) {
			r.walls.Loaders = append(r.walls.Loaders, found.Path)
		}
	}
}

// interpreterOf returns a script's interpreter or a program's dynamic loader.
func interpreterOf(host string) (interpreter string, isScript bool) {
	f, err := os.Open(host)
	if err != nil {
		return "", false
	}
	defer f.Close()
	head := make([]byte, wall.ScriptHead)
	n, _ := io.ReadFull(f, head)
	if interpreter, ok := wall.Interpreter(head[:n]); ok {
		return interpreter, true
	}
	program, err := elf.NewFile(f)
	if err != nil {
		return "", false
	}
	for _, segment := range program.Progs {
		if segment.Type == elf.PT_INTERP {
			text, _ := io.ReadAll(io.LimitReader(segment.Open(), 4096))
			return string(bytes.TrimRight(text, "\x00")), false
		}
	}
	return "", false
}
