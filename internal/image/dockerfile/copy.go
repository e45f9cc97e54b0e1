package dockerfile

import (
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
	"github.com/moby/patternmatcher"
	mode "github.com/tonistiigi/dchapes-mode"

	"github.com/glassroom-sandbox/glassroom/internal/base/errclass"
)

func (s *stage) planCopy(c *instructions.CopyCommand) (*Copy, error) {
	from, err := s.source(c.From)
	if err != nil {
		return nil, err
	}
	files := Files{Chown: c.Chown, Chmod: c.Chmod, Exclude: c.ExcludePatterns, Link: c.Link, Parents: c.Parents}
	return s.planFiles(from, files, c.SourcesAndDest)
}

func (s *stage) planAdd(c *instructions.AddCommand) (*Copy, error) {
	files := Files{Chown: c.Chown, Chmod: c.Chmod, Exclude: c.ExcludePatterns, Link: c.Link, Unpack: c.Unpack == nil || *c.Unpack}
	planned, err := s.planFiles(Source{Context: true}, files, c.SourcesAndDest)
	if err == nil && c.Checksum != "" {
		err = errclass.Unsupported("ADD --checksum is for a URL, which is not supported")
	}
	return planned, err
}

func (s *stage) planFiles(from Source, files Files, paths instructions.SourcesAndDest) (*Copy, error) {
	for _, source := range paths.SourcePaths {
		if strings.Contains(source, "://") || strings.HasPrefix(source, "git@") {
			return nil, errclass.Unsupported("a URL or a git repository is not supported as a source; " +
				"fetch it in a RUN, where the policy's network rules apply")
		}
		if _, err := path.Match(source, ""); err != nil {
			return nil, fmt.Errorf("%.200q is not a valid pattern; write [[] for a bracket", source)
		}
	}
	files.Sources = paths.SourcePaths
	for _, content := range paths.SourceContents {
		files.Inline = append(files.Inline, Document{content.Path, content.Data})
	}
	files.Dest = s.absolute(paths.DestPath)
	if last := paths.DestPath[strings.LastIndexByte(paths.DestPath, '/')+1:]; (last == "" || last == ".") && files.Dest != "/" {
		files.Dest += "/"
	}
	if _, err := ParseChmod(files.Chmod); err != nil {
		return nil, err
	}
	if _, err := patternmatcher.New(files.Exclude); err != nil {
		return nil, fmt.Errorf("--exclude: %w", err)
	}
	// As in BuildKit, --chmod turns --link off.
	files.Link = files.Link && files.Chmod == ""
	return &Copy{From: from, Files: files}, nil
}

// Chmod gives a file's new mode, from its own. Both are as in a tar header.
type Chmod func(own int64, isDir bool) int64

// ParseChmod reads a --chmod, which is octal, symbolic or empty.
func ParseChmod(text string) (Chmod, error) {
	if text == "" {
		return func(own int64, _ bool) int64 { return own }, nil
	}
	octal, err := strconv.ParseUint(text, 8, 12)
	if err == nil {
		return func(int64, bool) int64 { return int64(octal) }, nil
	}
	set, err := mode.ParseWithUmask(text, 0)
	if err != nil || strings.ContainsAny(text, "0123456789") {
		return nil, fmt.Errorf("--chmod=%.100s is not a mode; write one like 755 or u+x", text)
	}
	special := map[int64]fs.FileMode{0o4000: fs.ModeSetuid, 0o2000: fs.ModeSetgid, 0o1000: fs.ModeSticky}
	return func(own int64, isDir bool) int64 {
		before := fs.FileMode(own).Perm()
		if isDir {
			before |= fs.ModeDir
		}
		for bit, flag := range special {
			if own&bit != 0 {
				before |= flag
			}
		}
		after := set.Apply(before)
		result := int64(after.Perm())
		for bit, flag := range special {
			if after&flag != 0 {
				result |= bit
			}
		}
		return result
	}, nil
}
