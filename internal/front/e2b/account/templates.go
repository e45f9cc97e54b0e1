package account

import (
	"cmp"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/refusal"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
)

// Template is a name that a key builds under.
type Template struct {
	ID      string    `json:"id"`
	Name    string    `json:"name"`
	Created time.Time `json:"created"`
	// Builds are those that are kept, oldest first, of Count in all.
	Builds []*Build       `json:"builds"`
	Count  int            `json:"count"`
	Tags   map[string]Tag `json:"tags"`
}

// Tag stands for a build that is ready.
type Tag struct {
	Build string `json:"build"`
	// Since is when that was asked for, so that the last request wins whichever build ends first.
	Since time.Time `json:"since"`
}

// DefaultTag is that of a name which has none.
const DefaultTag = "default"

const maxTags = 100

// Ref is how a client names a template: NAME or ID, perhaps with a namespace before it and :TAG or :BUILD after it.
type Ref struct{ Name, Tag string }

// ParseRef takes any namespace for the key's own. Tag stays empty if the text has none.
func ParseRef(text string) Ref {
	name, tag, _ := strings.Cut(strings.ToLower(strings.TrimSpace(text)), ":")
	return Ref{name[strings.LastIndexByte(name, '/')+1:], tag}
}

func isID(text string) bool {
	return len(text) == idLength && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz234567") == ""
}

// templateID follows from the name, so one file is found by either.
func (a Account) templateID(name string) string {
	sum := sha256.Sum256([]byte(a.owner + "/" + name))
	return strings.ToLower(base32.StdEncoding.EncodeToString(sum[:])[:idLength])
}

func templateFile(id string) string { return "templates/" + id }

// ErrNoTemplate is a name that the key has built nothing under.
var ErrNoTemplate = errors.New("no such template")

func noTemplate(name string) error {
	return errors.Join(refusal.New(http.StatusNotFound, "template %.140q was not found", name), ErrNoTemplate)
}

// Template finds one by its name or its id.
func (a Account) Template(name string) (Template, error) {
	t, err := read[Template](a, templateFile(a.templateID(name)))
	if err == nil && t.ID == "" && isID(name) {
		t, err = read[Template](a, templateFile(name))
	}
	if err == nil && t.ID == "" {
		err = noTemplate(name)
	}
	return t, err
}

func (a Account) templateIDs() ([]string, error) {
	names, err := namesIn(a.Path("templates"))
	return slices.DeleteFunc(names, func(name string) bool { return !isID(name) }), err
}

// Templates returns them all, oldest first.
func (a Account) Templates() (list []Template, err error) {
	ids, err := a.templateIDs()
	for _, id := range ids {
		t, err := read[Template](a, templateFile(id))
		if err != nil {
			return nil, err
		} else if t.ID != "" {
			list = append(list, t)
		}
	}
	slices.SortFunc(list, func(a, b Template) int { return a.Created.Compare(b.Created) })
	return list, err
}

// changeTemplate is change for a template that exists. One that edit leaves with no build is deleted.
func (a Account) changeTemplate(name string, edit func(*Template) error) error {
	return a.locked(func() error {
		t, err := a.Template(name)
		if err != nil {
			return err
		}
		before := slices.Clone(t.Builds)
		if err := edit(&t); err != nil {
			return err
		}
		if len(t.Builds) == 0 {
			err = os.Remove(a.Path(templateFile(t.ID)))
		} else {
			err = write(a, templateFile(t.ID), t)
		}
		for _, b := range before {
			if err == nil && t.Build(b.ID) == nil {
				err = ignoreMissing(os.Remove(a.logFile(b.ID)))
			}
		}
		return err
	})
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// RemoveTemplate deletes a template with all its builds.
func (a Account) RemoveTemplate(name string) error {
	return a.changeTemplate(name, func(t *Template) error {
		t.Builds = nil
		return nil
	})
}

// Build returns nil for an id that the template does not have.
func (t Template) Build(id string) *Build {
	if i := slices.IndexFunc(t.Builds, func(b *Build) bool { return b.ID == id }); i >= 0 {
		return t.Builds[i]
	}
	return nil
}

// Ready returns the build that a tag, or its own id, stands for.
func (t Template) Ready(tag string) (*Build, error) {
	tag = cmp.Or(tag, DefaultTag)
	if b := t.Build(cmp.Or(t.Tags[tag].Build, tag)); b != nil && b.Status == Ready {
		return b, nil
	}
	hint := "no build of it has succeeded"
	if len(t.Tags) > 0 {
		hint = "its tags are " + strings.Join(slices.Sorted(maps.Keys(t.Tags)), ", ")
	}
	return nil, refusal.New(http.StatusNotFound, "template %s was not found with the tag %.140q; %.500s", t.Name, tag, hint)
}

// Latest is the build that stands for the whole template: the default one, or else the newest.
func (t Template) Latest() *Build {
	return cmp.Or(t.Build(t.Tags[DefaultTag].Build), t.Builds[len(t.Builds)-1])
}

// cleanTags returns tags as they are stored.
func cleanTags(given []string) (tags []string, err error) {
	for _, text := range given {
		tag := strings.ToLower(strings.TrimSpace(text))
		if !templates.ValidName(tag) {
			return nil, refusal.New(http.StatusBadRequest,
				"%.140q cannot be a tag: use up to 128 letters, digits, dots, dashes and underscores", text)
		}
		tags = append(tags, tag)
	}
	slices.Sort(tags)
	return slices.Compact(tags), nil
}

func (t Template) checkRoomFor(tags []string) error {
	added := slices.DeleteFunc(slices.Clone(tags), func(tag string) bool { return t.Tags[tag].Build != "" })
	if len(t.Tags)+len(added) > maxTags {
		return refusal.New(http.StatusBadRequest, "a template may have %d tags; remove some", maxTags)
	}
	return nil
}

// AssignTags makes tags stand for the build that target does, and returns it.
func (a Account) AssignTags(target Ref, given []string) (build string, tags []string, err error) {
	if tags, err = cleanTags(given); err != nil {
		return "", nil, err
	} else if len(tags) == 0 {
		return "", nil, refusal.New(http.StatusBadRequest, "name at least one tag")
	}
	err = a.changeTemplate(target.Name, func(t *Template) error {
		b, err := t.Ready(target.Tag)
		if err = cmp.Or(err, t.checkRoomFor(tags)); err != nil {
			return err
		}
		build = b.ID
		for _, tag := range tags {
			t.Tags[tag] = Tag{build, time.Now().UTC()}
		}
		return nil
	})
	return build, tags, err
}

// RemoveTags takes no notice of a tag that the template lacks.
func (a Account) RemoveTags(name string, given []string) error {
	tags, err := cleanTags(given)
	if err != nil {
		return err
	} else if slices.Contains(tags, DefaultTag) {
		return refusal.New(http.StatusBadRequest, "the tag %s cannot be removed; assign it to another build, or delete the template", DefaultTag)
	}
	return a.changeTemplate(name, func(t *Template) error {
		maps.DeleteFunc(t.Tags, func(tag string, _ Tag) bool { return slices.Contains(tags, tag) })
		return nil
	})
}
