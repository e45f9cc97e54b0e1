package gitsettings

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/wire/rootfs"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
)

const (
	attributesFile = folder + "/attributes"
	maxCopySize    = 256 << 10
)

var errChosen = errors.New("a sandbox could have chosen it; share it with --ro")

// copyFiles carries the settings that name a file, with the file's content.
func (c *carrier) copyFiles() {
	c.copyFile("core", "excludesfile", c.user.xdgFile("ignore"), folder+"/ignore")
	c.copyFile("core", "attributesfile", c.user.xdgFile("attributes"), attributesFile)
	c.copyFile("commit", "template", "", folder+"/template")
}

// copyFile copies the file that a setting names, or else the fallback, to target.
func (c *carrier) copyFile(section, name, fallback, target string) {
	set := func(value string) {
		c.config = append(c.config, gitfile.Setting{Section: section, Name: name, Value: value})
	}
	s, isSet := c.user.last(section + "." + name)
	file := fallback
	if isSet {
		file = c.user.expandHome(strings.TrimPrefix(s.Value, ":(optional)"))
	}
	if isSet && c.isInWorkingTree(file) {
		set(s.Value)
		return
	}
	at, err := c.user.locate(file)
	if err != nil {
		return
	}
	var data []byte
	switch {
	case !s.untrusted && !at.viaWritable:
		data, err = readRegular(at.real, maxCopySize)
	case c.sandbox.hostPath(at.real) == at.real:
		// Git reads it through the sandbox's own mounts, where hidden files stay hidden.
		set(at.real)
		return
	default:
		err = errChosen
	}
	if err == nil {
		set(target)
		c.files = append(c.files, rootfs.File{Path: target, Data: c.withoutCredentials(data)})
	} else if !errors.Is(err, errNotRegular) {
		c.warn(fmt.Sprintf("git in the sandbox goes without %s: %v", file, err))
	}
}

// isInWorkingTree reports whether git looks for a path in the repository at hand, so that it means the same inside.
func (c *carrier) isInWorkingTree(name string) bool {
	return !filepath.IsAbs(name) && !strings.HasPrefix(name, "~") && !strings.HasPrefix(name, "%(prefix)") && !c.hasCredential(name)
}

// withoutCredentials drops each line that has a credential, and all of a text with one that spans lines.
func (c *carrier) withoutCredentials(data []byte) []byte {
	if !c.hasCredential(string(data)) {
		return data
	}
	var kept []byte
	for line := range strings.Lines(string(data)) {
		if !c.hasCredential(line) {
			kept = append(kept, line...)
		}
	}
	if c.hasCredential(string(kept)) {
		return nil
	}
	return kept
}
