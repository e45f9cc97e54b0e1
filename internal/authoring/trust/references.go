package trust

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/project"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// Bounds on the files that one policy refers to.
const (
	maxFiles    = 1000
	maxFileSize = 16 << 20
)

func (c *Content) addReferences(p *policy.Policy) error {
	places := slices.Concat([]string{p.Workspace.Path}, p.Filesystem.Read, p.Filesystem.Write)
	files := slices.Clone(p.Network.CA)
	for _, secret := range p.Secrets {
		// A secret's own file is covered by its place only, since values rotate.
		if file, ok := strings.CutPrefix(secret.From, "file:"); ok {
			places = append(places, file)
		} else if line, ok := strings.CutPrefix(secret.From, "command:"); ok {
			files = append(files, scriptsOf(line, filepath.Dir(c.Path))...)
		}
	}
	for _, place := range places {
		if target := destination(place, 0); place != "" && target != place {
			c.Links[place] = target
		}
	}
	for _, file := range files {
		if _, err := c.addFile(file); err != nil {
			return err
		}
	}
	return c.addSchemas(schemasOf(p))
}

func schemasOf(p *policy.Policy) (schemas []string) {
	for _, rule := range p.Network.Allow {
		for _, request := range rule.Requests {
			schemas = append(schemas, request.BodySchema, request.ResponseSchema)
		}
	}
	for _, tool := range p.Tools.Allow {
		schemas = append(schemas, tool.Schema)
	}
	return slices.DeleteFunc(schemas, func(file string) bool { return file == "" })
}

// addSchemas adds schema files and those that they name in a $ref.
func (c *Content) addSchemas(queue []string) error {
	if len(queue) == 0 {
		return nil
	}
	refs := regexp.MustCompile(`"\$(?:ref|dynamicRef)"\s*:\s*"([^"#]+)`)
	for ; len(queue) > 0; queue = queue[1:] {
		data, err := c.addFile(queue[0])
		if err != nil {
			return err
		}
		for _, ref := range refs.FindAllSubmatch(data, -1) {
			base := url.URL{Scheme: "file", Path: queue[0]}
			if u, err := base.Parse(strings.ReplaceAll(string(ref[1]), `\/`, "/")); err == nil && u.Scheme == "file" {
				queue = append(queue, u.Path)
			}
		}
	}
	return nil
}

// addFile returns a file's bytes the first time it is added. A file that is
// absent is left out, so that its arrival is a change.
func (c *Content) addFile(path string) ([]byte, error) {
	if c.Files[path] != "" {
		return nil, nil
	}
	if len(c.Files) == maxFiles {
		return nil, fmt.Errorf("%s refers to over %d files", c.Path, maxFiles)
	}
	data, err := project.ReadFile(path, maxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read a file that %s refers to: %w", c.Path, err)
	}
	c.Files[path] = digest(data)
	return data, nil
}

// scriptsOf lists the files beside the policy that a command line names.
func scriptsOf(line, dir string) (files []string) {
	for word := range strings.FieldsFuncSeq(line, func(r rune) bool { return strings.ContainsRune(" \t\n\"'`;|&<>()=", r) }) {
		if !filepath.IsAbs(word) {
			word = filepath.Join(dir, word)
		}
		if info, err := os.Stat(word); err == nil && info.Mode().IsRegular() && project.Contains(dir, word) {
			files = append(files, word)
		}
	}
	return files
}

// destination resolves symbolic links as far as the path exists, dangling ones
// included.
func destination(path string, hops int) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if !filepath.IsAbs(path) || path == "/" || hops > 40 {
		return path
	}
	dir := destination(filepath.Dir(path), hops+1)
	path = filepath.Join(dir, filepath.Base(path))
	target, err := os.Readlink(path)
	if err != nil {
		return path
	}
	if !filepath.IsAbs(target) {
		target = filepath.Join(dir, target)
	}
	return destination(target, hops+8)
}
