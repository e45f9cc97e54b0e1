package web

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/internal/store"
	"github.com/glassroom-sandbox/glassroom/internal/workspace"
	"github.com/glassroom-sandbox/glassroom/internal/workspace/journal"
)

// history is the applies of a run that have not been undone, whoever made them.
type history struct {
	Applies int        `json:"applies"`
	Last    *lastApply `json:"last_apply,omitempty"`
	// Conflicts are those whose sandbox's side still lies beside the user's file.
	Conflicts []glassroom.Note `json:"conflicts,omitempty"`
}

type lastApply struct {
	ID   string    `json:"id"`
	Time time.Time `json:"time"`
	// Report is there if this server made the apply. It lacks what history.Conflicts follows.
	Report *glassroom.Applied `json:"report,omitempty"`
}

// applyReports is what this server's applies of one run said, by the token of their journal. withChanges guards it.
type applyReports struct{ byToken map[string]applyReport }

type applyReport struct {
	glassroom.Applied
	besideFiles []glassroom.Note // taken out of Conflicts
}

// lastToken names a run's last apply. It is empty if there is none.
func lastToken(run *store.Run) (string, error) {
	journals, err := journal.Load(run.UndoDir())
	if err != nil || len(journals) == 0 {
		return "", err
	}
	return journals[len(journals)-1].Token, nil
}

func (r *applyReports) add(run *store.Run, token string, applied glassroom.Applied) {
	report := applyReport{Applied: applied}
	report.Conflicts = nil
	for _, conflict := range applied.Conflicts {
		if liesBeside(run, conflict) {
			report.besideFiles = append(report.besideFiles, conflict)
		} else {
			report.Conflicts = append(report.Conflicts, conflict)
		}
	}
	if r.byToken == nil {
		r.byToken = map[string]applyReport{}
	}
	r.byToken[token] = report
}

func liesBeside(run *store.Run, conflict glassroom.Note) bool {
	path := conflict.Beside
	if !filepath.IsAbs(path) {
		path = filepath.Join(run.Info().Project, path)
	}
	_, err := os.Lstat(path)
	return conflict.Beside != "" && err == nil
}

func (r *applyReports) history(run *store.Run, layer *workspace.Workspace) (history, error) {
	journals, err := journal.Load(run.UndoDir())
	if err != nil {
		return history{}, err
	}
	past, conflicts := history{Applies: len(journals)}, map[string]glassroom.Note{}
	for _, j := range journals {
		for place, beside := range j.Aside {
			conflict := glassroom.Note{Path: place.Path, Why: "you and the run both changed it", Beside: beside, Markable: true}
			if roots := layer.Roots(); place.Root > 0 && place.Root < len(roots) {
				root := roots[place.Root].Path
				conflict.Path, conflict.Beside = filepath.Join(root, place.Path), filepath.Join(root, beside)
			}
			conflicts[conflict.Beside] = conflict
		}
		past.Last = &lastApply{ID: j.Token, Time: time.Unix(0, j.Started).UTC()}
		if report, ok := r.byToken[j.Token]; ok {
			past.Last.Report = &report.Applied
			for _, conflict := range report.besideFiles {
				conflicts[conflict.Beside] = conflict
			}
		}
	}
	maps.DeleteFunc(conflicts, func(_ string, conflict glassroom.Note) bool { return !liesBeside(run, conflict) })
	past.Conflicts = slices.SortedFunc(maps.Values(conflicts), func(a, b glassroom.Note) int { return strings.Compare(a.Beside, b.Beside) })
	return past, nil
}
