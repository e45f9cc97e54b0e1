package patch

import (
	"slices"

	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/tree"
)

// Report is a review as data.
type Report struct {
	Run     string            `json:"run"`
	Summary workspace.Summary `json:"summary"`
	Changes []Entry           `json:"changes"`
	Ignored []Fold            `json:"ignored,omitempty"`
	Repos   []RepoEntry       `json:"repos,omitempty"`
	// Notes are things to know about paths that have no change.
	Notes []workspace.Notice `json:"notes,omitempty"`
}

// RepoEntry is the changes to one repository in brief.
type RepoEntry struct {
	Path    string           `json:"path"`
	New     bool             `json:"new,omitempty"`
	Refs    []*workspace.Ref `json:"refs,omitempty"`
	Staged  int              `json:"staged"`
	Notes   []string         `json:"notes,omitempty"`
	Held    string           `json:"held,omitempty"`
	Refused string           `json:"refused,omitempty"`
	// Commits is every new commit, and StagedFiles what the index has that no commit or file shows.
	Commits     []CommitEntry `json:"commits,omitempty"`
	StagedFiles []GitFile     `json:"staged_files,omitempty"`
	// HeldIndex is why the index waits for --risky.
	HeldIndex string `json:"held_index,omitempty"`
	// LeftAlone is the checkouts that stay as they are, each with the branch that gets the run's work.
	LeftAlone []workspace.Notice `json:"left_alone,omitempty"`
}

// CommitEntry is a commit in brief.
type CommitEntry struct {
	*workspace.Commit
	Files []GitFile `json:"files"`
}

// GitFile is a file of a commit or an index in brief. Its fields are as those of an Entry.
type GitFile struct {
	Path   string `json:"path"`
	Status string `json:"status"`
	Flag   string `json:"flagged,omitempty"`
	Held   string `json:"held,omitempty"`
}

func fileOf(e workspace.GitEdit) GitFile {
	file := GitFile{e.After.Name, "changed", e.Flag, e.Held}
	if e.Before.Kind == tree.None {
		file.Status = "added"
	} else if e.After.Kind == tree.None {
		file.Status = "deleted"
	}
	return file
}

func filesOf(edits []workspace.GitEdit) []GitFile {
	files := []GitFile{}
	for _, e := range edits {
		files = append(files, fileOf(e))
	}
	return files
}

// RepoEntryOf describes a repository, without its Commits and StagedFiles.
func RepoEntryOf(r *workspace.Repo) RepoEntry {
	e := RepoEntry{Path: r.Name(), New: r.New, Refs: r.Refs, Staged: r.Staged, Notes: r.Notes, Held: r.Held, Refused: r.Refused}
	for _, c := range r.Diverted() {
		e.LeftAlone = append(e.LeftAlone, workspace.Notice{Path: c.Name(), Why: c.Stays, Beside: c.Branch})
	}
	e.HeldIndex = r.HeldIndex()
	return e
}

// Report describes some of the changes of a run. summary counts all of them.
func (s Style) Report(run string, summary workspace.Summary, part workspace.Part) Report {
	report := Report{Run: run, Summary: summary, Changes: s.Entries(part.Changes), Ignored: s.Folds(part.Changes)}
	report.Notes = slices.Concat(part.Notes, part.Moved)
	for _, r := range part.Repos {
		e := RepoEntryOf(r)
		e.StagedFiles = filesOf(r.StagedEdits())
		for _, ref := range r.Refs {
			for _, commit := range ref.Brings {
				if !s.folds(r) {
					e.Commits = append(e.Commits, CommitEntry{commit, filesOf(commit.Edits())})
				}
			}
		}
		report.Repos = append(report.Repos, e)
	}
	return report
}
