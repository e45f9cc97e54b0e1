package patch

import "github.com/glassroom-sandbox/glassroom/internal/workspace"

// Report is a review as data.
type Report struct {
	Run     string            `json:"run"`
	Summary workspace.Summary `json:"summary"`
	Changes []Entry           `json:"changes"`
	Ignored []Fold            `json:"ignored,omitempty"`
	Repos   []RepoEntry       `json:"repos,omitempty"`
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
}

// Report describes some of the changes of a run. summary counts all of them.
func (s Style) Report(run string, summary workspace.Summary, changes []*workspace.Change, repos []*workspace.Repo) Report {
	report := Report{Run: run, Summary: summary, Changes: s.Entries(changes), Ignored: s.Folds(changes)}
	for _, r := range repos {
		report.Repos = append(report.Repos, RepoEntry{r.Name(), r.New, r.Refs, r.Staged, r.Notes, r.Held, r.Refused})
	}
	return report
}
