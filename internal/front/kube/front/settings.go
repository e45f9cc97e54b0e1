package front

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"

	"github.com/glassroom-sandbox/glassroom/internal/base/imagename"
	"github.com/glassroom-sandbox/glassroom/internal/front/e2b/templates"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/cluster"
	"github.com/glassroom-sandbox/glassroom/internal/front/kube/wire"
	"github.com/glassroom-sandbox/glassroom/policy"
)

// The operator's ConfigMap has wire.PolicyFile and settingsFile.
const (
	settingsName = "glassroom"
	settingsFile = "settings.yaml"
	maxWarm      = 1000
)

// settings is the operator's ConfigMap, or why it cannot be used.
type settings struct {
	Version   int                         `yaml:"version"`
	Templates map[string]templateSettings `yaml:"templates"`
	// WarmLife is how long an unclaimed pod lives.
	WarmLife time.Duration `yaml:"warm_life"`
	// KeepRecords is how long a record that reached no sink stays on the volume.
	KeepRecords time.Duration `yaml:"keep_records"`
	Builds      buildSettings `yaml:"builds"`

	policy     *policy.Policy
	policyText string
	err        error
}

type buildSettings struct {
	// Repository has a repository for each key below it. Without one, nothing can be built.
	Repository string `yaml:"repository"`
	// Registries are those that builds may take their bases from.
	Registries []string `yaml:"registries"`
}

func (b *buildSettings) check() (err error) {
	if b.Registries, err = templates.ParseRegistries(b.Registries); err != nil {
		return fmt.Errorf("builds.registries: %w", err)
	}
	if name, err := imagename.ParseScope(b.Repository); b.Repository != "" && (err != nil || name.Path == "") {
		return fmt.Errorf("builds.repository: %.200q is not a registry and a path, such as registry.example.com/templates", b.Repository)
	}
	return nil
}

type templateSettings struct {
	Image string `yaml:"image"`
	Start string `yaml:"start"`
	Ready string `yaml:"ready"`
	Warm  int    `yaml:"warm"`
}

func viewSettings(object *corev1.ConfigMap) settings {
	s := settings{WarmLife: time.Hour, KeepRecords: 7 * 24 * time.Hour, policyText: object.Data[wire.PolicyFile]}
	if s.policy, s.err = wire.ParsePolicy([]byte(s.policyText), wire.PolicyFile); s.err == nil {
		templates.SetDefaults(s.policy)
		s.err = templates.Check(s.policy)
	}
	if err := s.read(object.Data[settingsFile]); err != nil {
		s.err = errors.Join(s.err, fmt.Errorf("%s: %w", settingsFile, err))
	}
	return s
}

func (s *settings) read(text string) error {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	if err := decoder.Decode(s); err != nil && text != "" {
		return err
	}
	switch {
	case s.Version != 1:
		return errors.New("it must begin with `version: 1`")
	case s.WarmLife < 10*time.Second || s.KeepRecords < time.Minute:
		return errors.New("warm_life is at least 10s, and keep_records at least 1m")
	}
	for name, t := range s.Templates {
		if !templates.ValidName(name) || t.Warm < 0 || t.Warm > maxWarm {
			return fmt.Errorf("template %.140q: a name has letters, digits, dots, dashes and underscores, and warm is from 0 to %d",
				name, maxWarm)
		}
	}
	return s.Builds.check()
}

// config is all that the operator has said, at one moment.
type config struct {
	settings
	pod *corev1.PodTemplateSpec
}

func (f *Front) config() (config, error) {
	s, hasSettings := f.settings.Get(settingsName)
	pod, hasPod := f.podSpec.Get(cluster.TemplateName)
	if !hasSettings || !hasPod {
		return config{}, fmt.Errorf("the ConfigMap %s or the PodTemplate %s is missing; apply deploy/", settingsName, cluster.TemplateName)
	} else if s.err != nil {
		return config{}, fmt.Errorf("the ConfigMap %s: %w", settingsName, s.err)
	}
	return config{s, pod}, cluster.CheckTemplate(pod)
}

func (f *Front) Template(name string) (templates.Template, error) {
	p, err := f.config()
	if err != nil {
		return templates.Template{}, err
	}
	return p.template(name)
}

// Policy is the same for all the operator's templates. Its presets are not applied: each pod does that.
func (f *Front) Policy(t templates.Template) (*policy.Policy, error) {
	p, err := f.config()
	if err != nil || t.Owner == "" {
		return p.policy, err
	}
	return t.PolicyWithin(p.policy)
}

// base is the template whose pods build, and run what has been built.
func (p config) base() templates.Template {
	t, _ := p.template(templates.Base) // it always exists
	return t
}

// template copies a template. Its image is filled in, so that a paused sandbox
// resumes on the files that it had.
func (p config) template(name string) (templates.Template, error) {
	t, ok := p.Templates[name]
	if !ok && !templates.IsBuiltIn(name) {
		return templates.Template{}, templates.ErrNotFound
	}
	return templates.Template{Name: name, Image: cmp.Or(t.Image, p.pod.Spec.Containers[0].Image), Start: t.Start, Ready: t.Ready}, nil
}

// poolID is the same for pods that can stand in for each other.
func (p config) poolID(t templates.Template) string {
	pod, _ := json.Marshal(p.pod) // it was decoded from JSON
	sum := sha256.Sum256(fmt.Appendf(pod, "%d %q", wire.Version, []string{p.policyText, t.Image, t.Start, t.Ready}))
	return hex.EncodeToString(sum[:8])
}
