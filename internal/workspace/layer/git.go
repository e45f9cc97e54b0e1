package layer

import (
	"slices"
	"strings"
)

// GitStateFiles and GitStateFolders are the names in a git folder, or in that of
// a linked worktree, that must agree with each other: a new HEAD over an old
// index makes the next commit revert the last. They all follow the project until
// the sandbox changes one, and are all in the layer from then on. See Marks.OwnsGit.
var (
	GitStateFiles = strings.Fields(`HEAD index packed-refs shallow ORIG_HEAD AUTO_MERGE SQUASH_MSG
		MERGE_HEAD MERGE_MODE MERGE_MSG MERGE_RR MERGE_AUTOSTASH CHERRY_PICK_HEAD REVERT_HEAD REBASE_HEAD
		BISECT_ANCESTORS_OK BISECT_EXPECTED_REV BISECT_FIRST_PARENT BISECT_HEAD BISECT_LOG
		BISECT_NAMES BISECT_RUN BISECT_START BISECT_TERMS`)
	GitStateFolders = strings.Fields("refs logs reftable rebase-merge rebase-apply sequencer")
)

// IsGitLock reports whether a name in git's state is one that git has only while it changes that.
func IsGitLock(name string) bool {
	return strings.HasSuffix(name, ".lock") || name == "packed-refs.new"
}

// IsGitState reports whether a name is one of those, the lock of one, or a part of a split index.
func IsGitState(name string) bool {
	name = strings.TrimSuffix(name, ".lock")
	return slices.Contains(GitStateFiles, name) || slices.Contains(GitStateFolders, name) ||
		name == "packed-refs.new" || strings.HasPrefix(name, "sharedindex.")
}
