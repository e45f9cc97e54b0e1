package account

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"
	"uuid"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
)

// Status is how far a build is, in E2B's words.
type Status string

// A build waits for its client's uploads and recipe, and is then built.
const (
	Waiting  Status = "waiting"
	Building Status = "building"
	Ready    Status = "ready"
	Failed   Status = "error"
)

// Build is one attempt at a template.
type Build struct {
	ID       string    `json:"id"`
	Status   Status    `json:"status"`
	Created  time.Time `json:"created"`
	Finished time.Time `json:"finished,omitzero"`
	// Tags are those that it gets once it is ready.
	Tags    []string           `json:"tags"`
	Failure *templates.Failure `json:"failure,omitempty"`
	// Template is whole once the build is ready.
	Template templates.Template `json:"template"`
	// Snapshot is the Folder of the one that was taken after the start command, if any was.
	Snapshot     string `json:"snapshot,omitempty"`
	ImageSize    int64  `json:"image_size,omitempty"`
	SnapshotSize int64  `json:"snapshot_size,omitempty"`
}

const (
	maxUnfinished = 20
	// maxSpare is how many builds without a tag a template keeps, of the ready ones and again of the failed.
	maxSpare = 3
	// A build that failed is kept for failedLife, and in any case for a moment in which its client learns of it.
	failedLife, leastLife = 24 * time.Hour, 10 * time.Minute
	// waitingLife is longer than the SDKs wait for an upload.
	waitingLife = 2 * time.Hour
)

func (b *Build) isUnfinished() bool { return b.Status == Waiting || b.Status == Building }

func (b *Build) fail(failure *templates.Failure) {
	b.Status, b.Failure, b.Finished = Failed, failure, time.Now().UTC()
}

// AddBuild notes a build that waits, and its template if that is new. The key may have maxTemplates.
func (a Account) AddBuild(ref Ref, tags []string, size templates.Template, maxTemplates int) (t Template, b *Build, err error) {
	if !templates.ValidName(ref.Name) {
		return t, nil, refusal.New(http.StatusBadRequest,
			"%.140q cannot name a template: use up to 128 letters, digits, dots, dashes and underscores", ref.Name)
	}
	if ref.Tag != "" {
		tags = append(tags, ref.Tag)
	} else if len(tags) == 0 {
		tags = []string{DefaultTag}
	}
	b = &Build{ID: uuid.New().String(), Status: Waiting, Created: time.Now().UTC(), Template: size}
	if b.Tags, err = cleanTags(tags); err != nil {
		return t, nil, err
	}
	err = a.locked(func() error {
		if t, err = a.Template(ref.Name); errors.Is(err, ErrNoTemplate) {
			t, err = a.newTemplate(ref.Name, maxTemplates)
		}
		if err != nil {
			return err
		}
		if err := t.checkRoomFor(b.Tags); err != nil {
			return err
		}
		if t.count((*Build).isUnfinished) >= maxUnfinished {
			return refusal.New(http.StatusTooManyRequests, "template %s has %d builds under way; wait, or delete it", t.Name, maxUnfinished)
		}
		b.Template.ID, b.Template.Name, b.Template.Owner, b.Template.Created = t.ID, t.Name, a.owner, b.Created
		t.Builds, t.Count = append(t.Builds, b), t.Count+1
		return write(a, templateFile(t.ID), t)
	})
	return t, b, err
}

func (a Account) newTemplate(name string, most int) (Template, error) {
	ids, err := a.templateIDs()
	if err == nil && len(ids) >= most {
		err = refusal.New(http.StatusTooManyRequests, "this key may have %d templates; delete one", most)
	}
	return Template{ID: a.templateID(name), Name: name, Created: time.Now().UTC(), Tags: map[string]Tag{}}, err
}

func (t Template) count(matches func(*Build) bool) (n int) {
	for _, b := range t.Builds {
		if matches(b) {
			n++
		}
	}
	return n
}

func noBuild(id string) error {
	return refusal.New(http.StatusNotFound, "build %.64q was not found", id)
}

// FindBuild returns a build as it is now.
func (a Account) FindBuild(template, id string) (*Build, error) {
	t, err := a.Template(template)
	if err == nil && t.Build(id) != nil && a.isAbandoned(t.Build(id)) {
		if err = a.Tidy(template, false); err == nil {
			t, err = a.Template(template)
		}
	}
	if err == nil && t.Build(id) == nil {
		err = noBuild(id)
	}
	return t.Build(id), err
}

// isAbandoned is sure of its answer only under the account's lock, as the build may have just ended.
func (a Account) isAbandoned(b *Build) bool {
	return b.Status == Building && !a.IsBusy(b.ID) || b.Status == Waiting && time.Since(b.Created) > waitingLife
}

// ChangeBuild stores what edit makes of a build, unless it fails.
func (a Account) ChangeBuild(template, id string, edit func(*Build) error) error {
	return a.changeTemplate(template, func(t *Template) error {
		if t.Build(id) == nil {
			return noBuild(id)
		}
		return edit(t.Build(id))
	})
}

// FailBuild leaves the template's tags as they are.
func (a Account) FailBuild(template, id string, failure *templates.Failure) error {
	return a.ChangeBuild(template, id, func(b *Build) error {
		b.fail(failure)
		return nil
	})
}

// FinishBuild stores a build as ready, and in the same step moves its tags to it.
func (a Account) FinishBuild(done Build) error {
	return a.changeTemplate(done.Template.ID, func(t *Template) error {
		b := t.Build(done.ID)
		if b == nil {
			return noBuild(done.ID)
		}
		*b = done
		b.Status, b.Finished = Ready, time.Now().UTC()
		for _, tag := range b.Tags {
			if t.Tags[tag].Since.Before(b.Created) {
				t.Tags[tag] = Tag{b.ID, b.Created}
			}
		}
		return nil
	})
}

var errUnchanged = errors.New("nothing has changed")

// Tidy fails a template's builds that nobody works on, and forgets the old ones. With tight, all without a tag are old.
func (a Account) Tidy(template string, tight bool) error {
	err := a.changeTemplate(template, func(t *Template) error {
		changed, spare := false, map[Status]int{}
		for _, b := range slices.Backward(slices.Clone(t.Builds)) {
			if a.isAbandoned(b) {
				b.fail(&templates.Failure{Message: abandoned[b.Status]})
				changed = true
			}
			isTagged := slices.ContainsFunc(slices.Collect(maps.Values(t.Tags)), func(tag Tag) bool { return tag.Build == b.ID })
			if b.isUnfinished() || isTagged {
				continue
			}
			spare[b.Status]++
			age := time.Since(b.Finished)
			unwanted := age > leastLife && (spare[b.Status] > maxSpare || b.Status == Failed && age > failedLife)
			if unwanted || spare[b.Status] > maxUnfinished || tight && b.Status == Ready {
				t.Builds, changed = slices.DeleteFunc(t.Builds, func(other *Build) bool { return other == b }), true
			}
		}
		if !changed {
			return errUnchanged
		}
		return nil
	})
	if errors.Is(err, errUnchanged) || errors.Is(err, ErrNoTemplate) {
		return nil
	}
	return err
}

// Interrupted is the failure of a build whose server has stopped.
const Interrupted = "the server stopped during the build; build again, and the finished steps come from the cache"

var abandoned = map[Status]string{Waiting: "its client never started it", Building: Interrupted}
