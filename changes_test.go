package glassroom_test

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/glassroom-sandbox/glassroom"
	"github.com/glassroom-sandbox/glassroom/audit"
	"github.com/glassroom-sandbox/glassroom/internal/store"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// edited is a run that has ended, in a project that had the files old and kept.
type edited struct {
	*testing.T
	glassroom.State
	id, project string
}

func edit(t *testing.T, config glassroom.Config, script string) edited {
	e := edited{T: t, State: glassroom.State{Dir: config.StateDir}, project: t.TempDir()}
	e.write("old", "old\n")
	e.write("kept", "kept\n")
	config.Policy.Workspace.Path = e.project
	config.Main = &glassroom.Command{Args: []string{"sh", "-ec", script}, Stderr: os.Stderr}
	result, err := glassroom.Run(t.Context(), config)
	if err != nil || result.Status != 0 {
		t.Fatal(result, err)
	}
	e.id = result.ID
	return e
}

func (e edited) write(name, text string) {
	must(e.T, os.WriteFile(filepath.Join(e.project, name), []byte(text), 0o644))
}

func (e edited) wantFiles(want string) {
	e.Helper()
	entries, err := os.ReadDir(e.project)
	must(e.T, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	if got := strings.Join(names, " "); got != want {
		e.Fatalf("the project has %q, want %q", got, want)
	}
}

func (e edited) apply(options glassroom.ApplyOptions) glassroom.Applied {
	e.Helper()
	applied, err := e.Apply(e.id, options)
	must(e.T, err)
	return applied
}

func TestChangesAreListedChosenAndDiscarded(t *testing.T) {
	eachKind(t, func(t *testing.T, config glassroom.Config) {
		e := edit(t, config, "rm old; echo 1 > a; echo 2 > b; echo 3 > c; echo 'echo hi' > .envrc")
		changes, err := e.Changes(e.id)
		must(t, err)
		var listed []string
		for _, c := range changes {
			listed = append(listed, c.Status+" "+c.Path)
			if (c.Held != "") != (c.Path == ".envrc") {
				t.Errorf("%s is held back: %q", c.Path, c.Held)
			}
		}
		if want := []string{"added .envrc", "added a", "added b", "added c", "deleted old"}; !slices.Equal(listed, want) {
			t.Fatalf("listed %q, want %q", listed, want)
		}
		e.wantFiles("kept old")

		if _, err := e.Apply(e.id, glassroom.ApplyOptions{Paths: []string{"a", "kept"}}); err == nil {
			t.Fatal("applied a path that has no change")
		}
		stop := errors.New("stop")
		_, err = e.Apply(e.id, glassroom.ApplyOptions{Confirm: func(p glassroom.Proposal) (bool, error) {
			if p.Name == "a" {
				return true, nil
			}
			return false, stop
		}})
		if !errors.Is(err, stop) {
			t.Fatal(err)
		}
		e.wantFiles("kept old")

		e.apply(glassroom.ApplyOptions{Paths: []string{"a"}})
		e.wantFiles("a kept old")
		e.apply(glassroom.ApplyOptions{Confirm: func(p glassroom.Proposal) (bool, error) {
			var shown strings.Builder
			err := p.Show(&shown, false)
			return strings.Contains(shown.String(), "\n+2\n"), err
		}})
		e.wantFiles("a b kept old")
		applied := e.apply(glassroom.ApplyOptions{})
		if !applied.Clean() || applied.Written != (glassroom.Counts{Changed: 1, Deleted: 1}) || len(applied.Held) != 1 {
			t.Fatalf("%+v", applied)
		}

		for _, want := range []bool{true, false} {
			if discarded, err := e.Discard(e.id); discarded != want || err != nil {
				t.Fatalf("discarded: %v and %v, want %v", discarded, err, want)
			}
		}
		e.apply(glassroom.ApplyOptions{Risky: true})
		e.wantFiles("a b c kept")
	})
}

func TestTheUsersEditsSurviveApplyAndUndo(t *testing.T) {
	e := edit(t, configOf(t), "echo theirs > kept; echo 1 > a; echo 2 > b")
	e.write("kept", "mine\n")
	applied := e.apply(glassroom.ApplyOptions{})
	if applied.Clean() || len(applied.Conflicts) != 1 || applied.Conflicts[0].Path != "kept" {
		t.Fatalf("%+v", applied)
	}
	e.write("a", "edited\n")
	_, err := e.Undo(e.id, false)
	if edited, ok := errors.AsType[*glassroom.EditedError](err); !ok || !slices.Equal(edited.Paths, []string{"a"}) {
		t.Fatal(err)
	}
	if undone, err := e.Undo(e.id, true); err != nil || !slices.Equal(undone.Kept, []string{"a"}) {
		t.Fatal(undone, err)
	}
	e.wantFiles("a kept old")
	if text, _ := os.ReadFile(filepath.Join(e.project, "kept")); string(text) != "mine\n" {
		t.Fatalf("the user's file has %q", text)
	}
}

func TestAContainedRunNeedsRisky(t *testing.T) {
	e := edit(t, configOf(t), "echo 1 > a")
	st, err := store.Open(e.Dir)
	must(t, err)
	run, err := st.Get(e.id)
	must(t, err)
	must(t, run.Update(func(info *store.Info) { info.Evidence = true }))

	_, err = e.Apply(e.id, glassroom.ApplyOptions{})
	wantClass(t, err, glassroom.ErrDenied)
	_, err = e.Discard(e.id)
	wantClass(t, err, glassroom.ErrDenied)
	e.wantFiles("kept old")
	e.apply(glassroom.ApplyOptions{Risky: true})
	e.wantFiles("a kept old")
}

func TestAnEncryptedRunNeedsItsKey(t *testing.T) {
	key, err := age.GenerateX25519Identity()
	must(t, err)
	config := configOf(t)
	config.Policy.Audit.EncryptTo = []string{key.Recipient().String()}
	e := edit(t, config, "echo 1 > a")
	lastEvent := func() (kind audit.Kind, _ error) {
		for event, err := range e.Events(t.Context(), e.id, true) {
			if kind = event.Kind; err != nil {
				return "", err
			}
		}
		return kind, nil
	}
	_, eventsErr := lastEvent()
	if _, err := e.Changes(e.id); err == nil || eventsErr == nil {
		t.Fatalf("without the key: %v and %v", err, eventsErr)
	}

	e.IdentityFiles = []string{filepath.Join(t.TempDir(), "key")}
	must(t, os.WriteFile(e.IdentityFiles[0], []byte(key.String()), 0o600))
	if kind, err := lastEvent(); kind != audit.RunEnd || err != nil {
		t.Fatal(kind, err)
	}
	e.apply(glassroom.ApplyOptions{})
	e.wantFiles("a kept old")
}
