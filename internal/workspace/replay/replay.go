// Package replay makes a run's commits again on top of the user's, as
// `git rebase` would. It runs on the host, and writes only to memory.
package replay

import (
	"bytes"
	"fmt"
	"strconv"

	"github.com/glassroom-sandbox/glassroom/internal/workspace/gitfile"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/merge"
)

// Replayer merges the commits, trees and files of one repository.
type Replayer struct {
	*gitfile.Graph
	// Merge merges the content of the file at a path.
	Merge func(path string, v merge.Versions) (merge.Result, error)
	// Seen returns the user's file that the run's edits to a path began from, if that is
	// known. It can be newer than any commit that the run had.
	Seen func(path string) (content []byte, known bool)
}

// Commits replays commits, oldest first, and returns the last new one. An error says why that is not clean.
// Of a merge it replays what that brought to its first parent, and keeps the other parents.
func (r *Replayer) Commits(commits []*gitfile.CommitInfo, onto string) (tip string, err error) {
	for _, c := range commits {
		parent, err := r.Commit(onto)
		if err != nil {
			return "", err
		}
		base, err := r.TreeOf(c.FirstParent())
		if err != nil {
			return "", err
		}
		tree, err := r.Trees(base, parent.Tree, c.Tree)
		if err != nil {
			return "", err
		}
		// The user has committed the same change.
		if tree == parent.Tree && c.Tree != base && len(c.Parents) < 2 {
			continue
		}
		object, err := r.Read(c.ID)
		if err != nil {
			return "", err
		}
		onto = r.Add(gitfile.Object{Kind: gitfile.Commit, Data: rewrite(object, c, tree, parent)})
	}
	return onto, nil
}

// rewrite keeps a commit's message and people. It drops signatures, which are no longer valid.
func rewrite(object gitfile.Object, c *gitfile.CommitInfo, tree string, parent *gitfile.CommitInfo) []byte {
	out := fmt.Appendf(nil, "tree %s\nparent %s\n", tree, parent.ID)
	for i, other := range c.Parents {
		if i > 0 && other != parent.ID {
			out = fmt.Appendf(out, "parent %s\n", other)
		}
	}
	for _, name := range []string{"author", "committer", "encoding"} {
		for _, value := range object.Header(name) {
			line := []byte(name + " " + value + "\n")
			// Git lists commits by this date, and expects none to be older than its parent.
			if at := bytes.LastIndex(line, []byte("> "+strconv.FormatInt(c.Time, 10)+" ")); name == "committer" && at >= 0 {
				line = fmt.Appendf(nil, "%s> %d%s", line[:at], max(c.Time, parent.Time), line[bytes.LastIndexByte(line, ' '):])
			}
			out = append(out, line...)
		}
	}
	return fmt.Appendf(out, "\n%s", object.Message())
}
